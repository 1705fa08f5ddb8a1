//! A sync that runs again after each edit, beside a twin that nothing disturbs and that shows what is right.

use std::process::{Command, Stdio};

use crate::command::{BINARY, command};
use crate::servers::wait_until;
use crate::support::{ALL, Backend, Bench, WITH_BULK};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Load,
    AllState,
    Tracked,
    ManyTables,
    BothWays,
}

pub const KINDS: [Kind; 6] = [Kind::Plain, Kind::Load, Kind::AllState, Kind::Tracked, Kind::ManyTables, Kind::BothWays];

const COLUMNS: &str = "id integer primary key, version integer, gone integer, note varchar(40)";
/// The first is the source's part; the others are the target's, and are committed together.
const STATE: [&str; 8] = [
    "select count(*), sum(hash(id::text, version::text, note)) from t@a",
    "select count(*), sum(hash(id::text, version::text, note)) from TARGET",
    "select count(*), sum(hash(id::text, parent::text)) from child@b",
    "select last_version from marks@syncql where last_version is not null",
    "select count(*), sum(hash(source_id, target_id)) from ids@syncql",
    "select count(*), sum(hash(key)) from processed@syncql",
    "select sum(rows) from tasks@syncql",
    "select row_count from _syncql_undo@b order by run",
];

struct Stage {
    bench: Bench,
    addresses: [String; 2],
    /// `t@b`, or a file.
    target: String,
}

impl Stage {
    fn attach(&self) -> String {
        format!("attach '{}' as a; attach '{}' as b;", self.addresses[0], self.addresses[1])
    }

    fn state(&mut self, kind: Kind) -> [String; 2] {
        let is_needed = |(i, _): &(usize, &str)| match i {
            0 => kind == Kind::BothWays,
            1 => true,
            2 => kind == Kind::ManyTables,
            _ => kind == Kind::AllState,
        };
        let mut parts = [String::new(), String::new()];
        for (i, query) in STATE.into_iter().enumerate().filter(is_needed) {
            if !query.contains("_syncql_") || self.tables(1).contains(&"_syncql_undo".into()) {
                parts[i.min(1)] += &self.bench.rows(&query.replace("TARGET", &self.target));
            }
            parts[i.min(1)].push('\n');
        }
        parts
    }

    /// Runs the query for its kind of database on one side.
    fn ask(&mut self, side: usize, [sqlite, duckdb, postgres, mysql]: [&str; 4]) -> String {
        let query = match self.addresses[side].split(':').next().unwrap() {
            "sqlite" => sqlite,
            "duckdb" => duckdb,
            "postgres" => postgres,
            _ => mysql,
        };
        self.bench.rows(&format!("from native@{}($$ {query} $$)", ["a", "b"][side]))
    }

    fn tables(&mut self, side: usize) -> Vec<String> {
        let queries = [
            "select name from sqlite_schema where type = 'table' and name not like 'sqlite%'",
            "select table_name from duckdb_tables() where database_name = current_database()",
            "select tablename::text from pg_tables where schemaname not in ('pg_catalog', 'information_schema')",
            "select table_name from information_schema.tables where table_schema = database()",
        ];
        self.ask(side, queries).split("; ").map(str::to_owned).collect()
    }

    /// A server may still be committing for a client that is gone.
    fn wait_for_servers(&mut self) {
        let queries = [
            "select 1",
            "select 1",
            "select count(*) from pg_stat_activity where datname = current_database() and backend_type = 'client backend'",
            "select count(*) from information_schema.processlist where db = database()",
        ];
        (0..2).for_each(|side| wait_until(|| self.ask(side, queries) == "1"));
    }

    fn forget(&mut self) {
        let _ = self.bench.session.execute("reset sync n all");
        for (side, alias) in ["a", "b"].into_iter().enumerate() {
            for table in self.tables(side).iter().filter(|table| table.starts_with("_syncql_")) {
                self.bench.run(&format!("drop table {table}@{alias}"));
            }
        }
    }
}

pub struct Scene {
    pub kind: Kind,
    /// Whether each run is the first of its name, and so has to create its tables and triggers.
    pub forgets: bool,
    stage: Stage,
    twin: Stage,
    rows: usize,
    round: usize,
    /// How many trials left the old state, and how many the new.
    pub outcomes: [usize; 2],
}

impl Scene {
    pub fn on(backend: Backend, kind: Kind, rows: usize) -> Self {
        let bench = Bench::new(&[]);
        let options = if backend == Backend::Mariadb { WITH_BULK } else { "" };
        Self::new(["", options].map(|options| bench.new_database(backend) + options), bench, None, kind, rows)
    }

    pub fn to_file(name: &str, rows: usize) -> Self {
        let bench = Bench::new(&[]);
        Self::new([(); 2].map(|()| bench.new_database(Backend::Sqlite)), bench, Some(name), Kind::Plain, rows)
    }

    pub fn new(addresses: [String; 2], bench: Bench, file: Option<&str>, kind: Kind, rows: usize) -> Self {
        let target = file.map_or("t@b".into(), |name| format!("'{}'", bench.path(name).display()));
        let in_memory = [(); 2].map(|()| "sqlite::memory:".into());
        let twin = Stage { bench: Bench::new(&[]), addresses: in_memory, target: "t@b".into() };
        let stage = Stage { bench, addresses, target };
        let mut scene = Self { kind, forgets: false, stage, twin, rows, round: 0, outcomes: [0; 2] };
        std::fs::create_dir(scene.stage.bench.path("tmp")).unwrap();
        let check = if file.is_none() { ", check (gone < 2)" } else { "" };
        let child = "(id integer primary key, parent integer, foreign key (parent) references t (id))";
        for stage in [&mut scene.stage, &mut scene.twin] {
            stage.bench.run(&format!(
                "{} create table t@a ({COLUMNS}); create table t@b ({COLUMNS}{check}); create task note as select 1;
                insert into t@a select range, 0, 0, md5(range::text) from range(-2, {rows})",
                stage.attach()
            ));
            if kind == Kind::ManyTables {
                stage.bench.run(&format!("create table child@a {child}; create table child@b {child}"));
            }
            stage.bench.run(&statement(kind, &stage.target));
        }
        scene
    }

    pub fn sync(&self) -> String {
        statement(self.kind, &self.stage.target)
    }

    pub fn bench(&mut self) -> &mut Bench {
        &mut self.stage.bench
    }

    /// Parts of the addresses of all that the sync opens.
    pub fn places(&self) -> Vec<String> {
        let name = |address: &String| address.trim_end_matches(WITH_BULK).rsplit('/').next().unwrap().into();
        let databases = self.stage.addresses.iter().map(name);
        databases.chain([self.stage.bench.folder.path().display().to_string()]).collect()
    }

    pub fn reopen(&mut self) {
        self.stage.bench.run(&format!("detach a; detach b; {}", self.stage.attach()));
    }

    /// Each edit inserts, updates and deletes, and leaves the tables as large as they were.
    fn edit(&mut self) {
        self.round += 1;
        let (round, step) = (self.round, self.rows / 10);
        let (first, end) = (round * step, self.rows + round * step);
        let oldest = |end: usize| format!("id >= 0 and id < {end}");
        let mut edit = format!(
            "insert into t@a select range, {round}, 0, md5(range::text) from range({}, {end});
            update t@a set version = {round}, note = 'round {round}' where id >= 0 and id % {} = 0;
            delete from t@a where {};",
            end - step,
            2 + round % 3,
            oldest(if self.kind == Kind::AllState { first - step } else { first }),
        );
        let spoil = format!("update t@b set note = 'spoiled {round}' where id = -1;");
        edit += &match self.kind {
            Kind::Plain => format!("update t@a set gone = 2 where id = {};", first + 1),
            Kind::Load => "delete from t@b".into(),
            Kind::AllState => format!("update t@a set version = {round}, gone = 1 where {}", oldest(first)),
            Kind::Tracked | Kind::BothWays => spoil,
            Kind::ManyTables => format!("delete from child@a; insert into child@a values ({round}, -2)"),
        };
        for stage in [&mut self.stage, &mut self.twin] {
            if self.forgets {
                stage.forget();
            }
            stage.bench.run(&edit);
        }
    }

    /// `disturbed` runs the sync, and says whether it ended in success or failure, if that is known.
    #[track_caller]
    pub fn trial(&mut self, what: &str, disturbed: impl FnOnce(&mut Self) -> Option<bool>) {
        self.edit();
        let (kind, old) = (self.kind, self.twin.state(self.kind));
        self.twin.bench.run(&statement(kind, "t@b"));
        let (new, succeeded) = (self.twin.state(kind), disturbed(self));
        let (found, context) = (self.stage.state(kind), format!("{kind:?} to {}, {what}", self.stage.addresses[1]));
        for ((found, old), new) in found.iter().zip(&old).zip(&new) {
            // Of two commits, the first may have been made.
            let may_be_new = succeeded != Some(false) || kind == Kind::BothWays;
            let is_whole = (found == new && (may_be_new || old == new)) || (found == old && succeeded != Some(true));
            assert!(is_whole, "{context}, success {succeeded:?}\nfound {found:?}\nold {old:?}\nnew {new:?}");
        }
        self.outcomes[usize::from(found == new)] += 1;
        // A kill can come between giving the new file a name and renaming it.
        let may_stay = |name: &String| succeeded.is_none() && name.ends_with(".partial");
        let leftovers = self.leftovers();
        assert!(leftovers.iter().all(may_stay), "{context}: {leftovers:?}");
        let sync = self.sync();
        self.stage.bench.session.execute(&sync).unwrap_or_else(|error| panic!("{context}, the next run: {error}"));
        assert_eq!(self.stage.state(kind), new, "{context}, the next run");
        assert!(leftovers.is_empty() || self.leftovers().is_empty(), "{context}, the next run: {leftovers:?}");
    }

    fn leftovers(&mut self) -> Vec<String> {
        let names = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name());
        let files = names(self.stage.bench.path(".")).chain(names(self.stage.bench.path("tmp")));
        let mut all: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
        // A database's journal belongs to it.
        let own = self.places().into_iter().chain(["home.db", "tmp", "out."].map(String::from)).collect::<Vec<_>>();
        all.retain(|name| !own.iter().any(|own| name.starts_with(own)));
        let is_lasting = |table: &String| {
            let names = "format syncs marks pages undo task baseline watches readers log";
            names.split(' ').any(|name| table.starts_with(&format!("_syncql_{name}")))
                || ["t", "child"].contains(&&**table)
        };
        all.extend((0..2).flat_map(|side| self.stage.tables(side)).filter(|table| !is_lasting(table)));
        all
    }

    /// Lets go of the databases while `run` has the sync as a command. That comes after `shell`, and has its
    /// `attach` statements as `reroute` makes them.
    pub fn apart<T>(&mut self, shell: &str, reroute: impl Fn(String) -> String, run: impl FnOnce(Command) -> T) -> T {
        self.stage.bench.run("detach a; detach b");
        let (folder, script) = (self.stage.bench.folder.path(), reroute(self.stage.attach()) + &self.sync());
        let shell = format!("{shell} exec \"$0\" --home home.db -c \"$1\"");
        let mut sync = command("sh", folder, &["-c", &shell, BINARY, &script]);
        sync.env("TMPDIR", folder.join("tmp")).stdout(Stdio::piped()).stderr(Stdio::piped());
        let outcome = run(sync);
        self.stage.bench.run(&self.stage.attach());
        self.stage.wait_for_servers();
        outcome
    }
}

fn statement(kind: Kind, target: &str) -> String {
    let clauses = match kind {
        Kind::Plain => "identified by id continue on first 5 errors",
        Kind::Load | Kind::ManyTables => "",
        Kind::AllState => {
            "deleted when gone = 1 named n track version version keep ids once on repeat warn and process
            keep undo for 3 runs task note mode bulk 500"
        }
        Kind::Tracked => "named n track changes using triggers",
        Kind::BothWays => "named n resolve by prefer left",
    };
    match kind {
        Kind::ManyTables => format!("sync *@a to *@b {ALL}"),
        Kind::BothWays => format!("sync t@a and {target} {ALL} {clauses}"),
        _ => format!("sync t@a to {target} {ALL} {clauses}"),
    }
}
