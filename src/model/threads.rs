//! Waiting for other threads.

/// What a thread returned, given the outcome of its `join`. If it panicked, so does this one.
pub fn joined<T>(outcome: std::thread::Result<T>) -> T {
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
