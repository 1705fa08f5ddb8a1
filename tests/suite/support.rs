//! A session with scratch databases.

use std::path::PathBuf;

use syncql::{Options, ResultSet, Session, Value};
use tempfile::TempDir;

use crate::servers::{mariadb, postgres};

/// Only a link to MariaDB that has no TLS takes the bulk protocol.
pub const WITH_BULK: &str = "?ssl-mode=disabled";
pub const ALL: &str = "with insert or update or delete";

/// How much a test tries: a little, or under `make torture` a lot.
pub fn effort<T>(quick: T, long: T) -> T {
    if std::env::var_os("TORTURE").is_some() { long } else { quick }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Sqlite,
    Duckdb,
    Postgres,
    Mariadb,
}

pub const BACKENDS: [Backend; 4] = [Backend::Sqlite, Backend::Duckdb, Backend::Postgres, Backend::Mariadb];

/// A test of each case with each backend as `b`, and SQLite as `a`.
macro_rules! on_every_backend {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            use super::{Backend, Bench};
            #[test] fn sqlite() { super::$case(Bench::new(&[Backend::Sqlite, Backend::Sqlite]), Backend::Sqlite) }
            #[test] fn duckdb() { super::$case(Bench::new(&[Backend::Sqlite, Backend::Duckdb]), Backend::Duckdb) }
            #[test] fn postgres() { super::$case(Bench::new(&[Backend::Sqlite, Backend::Postgres]), Backend::Postgres) }
            #[test] fn mariadb() { super::$case(Bench::new(&[Backend::Sqlite, Backend::Mariadb]), Backend::Mariadb) }
        }
    )*};
}
pub(crate) use on_every_backend;

pub struct Bench {
    pub session: Session,
    pub folder: TempDir,
}

impl Bench {
    /// Attaches an empty database of each kind, as `a`, `b` and so on.
    pub fn new(backends: &[Backend]) -> Self {
        let folder = TempDir::new().unwrap();
        let home = Some(folder.path().join("home.db").display().to_string());
        let mut bench = Self { session: Session::new(Options { home, ..Options::default() }), folder };
        for (alias, backend) in ('a'..).zip(backends) {
            let options = if (alias, *backend) == ('b', Backend::Mariadb) { WITH_BULK } else { "" };
            let url = bench.new_database(*backend) + options;
            bench.run(&format!("attach '{url}' as {alias}"));
        }
        bench
    }

    pub fn new_database(&self, backend: Backend) -> String {
        let file = self.path(&format!("d{:016x}", fastrand::u64(..)));
        match backend {
            Backend::Sqlite => format!("sqlite:{}", file.display()),
            Backend::Duckdb => format!("duckdb:{}", file.display()),
            Backend::Postgres => postgres().new_database(),
            Backend::Mariadb => mariadb().new_database(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and returns its name as a statement has it.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), content).unwrap();
        format!("'{}'", self.path(name).display())
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> ResultSet {
        match self.session.execute(sql) {
            Ok(mut results) => results.pop().unwrap_or_default(),
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    /// The rows of a query, as `1|x; 2|NULL`.
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> String {
        let cell = |value: Value| if value.is_null() { "NULL".into() } else { value.to_string() };
        self.run(sql)
            .rows()
            .map(|row| row.into_iter().map(cell).collect::<Vec<_>>().join("|"))
            .collect::<Vec<_>>()
            .join("; ")
    }

    #[track_caller]
    pub fn table(&mut self, name: &str) -> String {
        self.rows(&format!("select * from {name} order by all"))
    }

    /// Inserted, updated and deleted rows, over all targets.
    #[track_caller]
    pub fn sync(&mut self, sql: &str) -> [i64; 3] {
        let result = self.run(sql);
        [1, 2, 3].map(|column| result.rows().map(|row| row[column].as_int().unwrap()).sum())
    }

    /// Runs a sync twice, and wants nothing from the second run.
    #[track_caller]
    pub fn settles(&mut self, sql: &str) -> [i64; 3] {
        let first = self.sync(sql);
        assert_eq!(self.sync(sql), [0; 3], "the second run of: {sql}");
        first
    }

    /// Wants a failure that says each of the words, outside the quoted statement.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, words: &[&str]) -> String {
        let message = self.session.execute(sql).expect_err(sql).to_string();
        let said: String = message.lines().filter(|line| !line.contains(" | ")).collect();
        assert!(words.iter().all(|word| said.contains(word)), "{words:?} are not all in: {message}");
        message
    }
}
