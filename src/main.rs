fn main() -> std::process::ExitCode {
    syncql::cli::main()
}
