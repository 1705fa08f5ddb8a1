//! The command: formats, exit statuses, standard input and Ctrl-C.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_syncql");

/// With `folder` as its working and home directory.
pub fn command(program: &str, folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).env("HOME", folder).env("TERM", "dumb");
    ["XDG_DATA_HOME", "SYNCQL_HOME", "SYNCQL_NOTIFY", "SYNCQL_SMTP_URL"]
        .iter()
        .for_each(|name| _ = command.env_remove(name));
    command
}

pub fn start(program: &str, folder: &Path, arguments: &[&str]) -> Child {
    command(program, folder, arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// The exit status, standard output and standard error.
pub fn call(folder: &Path, arguments: &[&str], input: &str) -> (i32, String, String) {
    let mut child = start(BINARY, folder, arguments);
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn each_format_keeps_text_as_text() {
    let (folder, query) = (TempDir::new().unwrap(), "select 1.50 as n, 'a|\"' || chr(27) as t, '' as e, null as z");
    for (format, expected) in [
        ("csv", "n,t,e,z\n1.50,\"a|\"\"\u{1b}\",\"\",\n"),
        ("json", "[{\"n\":1.50,\"t\":\"a|\\\"\\u001b\",\"e\":\"\",\"z\":null}]\n"),
        ("markdown", "| 1.50 | a\\|\"\\\\u{1b} |  | NULL |\n"),
        ("table", "a|\"\\u{1b}"),
    ] {
        let (_, out, _) = call(folder.path(), &["--format", format, "-c", query], "");
        assert!(out.contains(expected), "{out}");
    }
}

#[test]
fn exit_statuses() {
    let (folder, sync) = (TempDir::new().unwrap(), "attach 'x.db' as x; sync (select 1 as id) to t@x identified by id");
    let status = |arguments: &[&str], input| call(folder.path(), arguments, input).0;
    assert_eq!([status(&["--dry-run"], sync), status(&["--check"], sync)], [0, 3]);
    assert_eq!(status(&["-c", &format!("{sync}; sync a b")], ""), 1);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    assert_eq!(
        [status(&[], sync), status(&["--check"], sync), status(&["missing.sql"], ""), status(&[], "begin")],
        [0, 0, 2, 1]
    );
}

#[test]
fn piped_statements_run_as_they_arrive_and_can_be_interrupted() {
    let folder = TempDir::new().unwrap();
    let mut child = start(BINARY, folder.path(), &["--format", "json"]);
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"select 1 as n; select count(*) from range(1000000000000) where range % 7 = 9;")
        .unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "[{\"n\":1}]");
    std::thread::sleep(std::time::Duration::from_millis(500));
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let input = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    drop(input);
}

#[test]
fn the_man_page_and_completions_know_the_options() {
    for what in ["man", "bash", "zsh", "fish", "powershell"] {
        let (status, out, _) = call(TempDir::new().unwrap().path(), &["--generate", what], "");
        assert!(status == 0 && out.replace('\\', "").contains("keep-going"), "{out}");
    }
}

#[test]
fn a_dry_run_stages_in_memory_but_runs_no_logic() {
    let script = "create table log (id int);
        sync (select 1 as id) to t with insert after begin insert into log values (1); end identified by id;
        select (select count(*) from t) as staged, (select count(*) from log) as logged";
    let (status, out, _) = call(TempDir::new().unwrap().path(), &["--check", "--format", "csv"], script);
    assert!(status == 0 && out.ends_with("staged,logged\n1,0\n"), "{out}");
}
