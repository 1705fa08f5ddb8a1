//! Mangled statements and files end in an error or a result, and input past a limit in a refusal.

use fastrand::Rng;
use syncql::{Options, Session};
use tempfile::TempDir;

use crate::command::{BINARY, command};
use crate::support::{Backend, Bench, effort};

const STATEMENTS: [&str; 14] = [
    "sync t@a to u@a with insert all except v set n = 1 when id > 0 exit after 5 rows or update ignore changes to v or delete error after 10 percent identified by id",
    "compare (select id, v from t@a where v <> '${x}') to t@a map v = case when id = 1 then 'é' else v end where id < ${n} as sql",
    "sync *@a to *@a except u named n track changes using triggers keep undo for 2 runs once for partner 'p' on repeat error",
    "explain sync t@a and u@a resolve by n prefer maximum value within n = 1 continue on first 2 errors",
    "sync native@a($$ select * from t where id = #Mandate# $$) to u@a match by $q$ select id from u where v = '#v#' $q$ on no match skip",
    "sync t@a into u@a with update after begin insert into t@a values (${source.id}, e'\\'', 1); end named m track datetime v lookback interval '1 day'",
    "select id, \"v\" from t@a union distinct on (id) select 1, /* a /* b */ */ sysdate::text -- c\n order by 1",
    "with w as (from (compare t@a to u@a)) select target_id('n', id), {a: [1]} from w join a.u using (id)",
    "create or replace job j description 'd' schedule '0 1 * * *' time zone 'UTC' on error retry once as begin run tasks; undo sync n force; end",
    "create task k as begin define y = ${outcome:0,0}; undefine y; end; run task k for t@a",
    "local define z \"a\"; define w = '$${x} ${x}'; show defines; describe t@a; show tables from a",
    "insert into t@a (id, v) select 1, 'x'; create table c@a as select 1; update a.t set v = ${x}",
    "begin; execute $$ select 1 $$ on a; use a; reset sync n all; rollback; use memory",
    "set history_days = 3; set task_attempts to '2'; reset synchronous_tasks",
];
const PIECES: [&str; 28] = [
    "'",
    "\"",
    "`",
    "$$",
    "${",
    "}",
    "#",
    "(",
    ")",
    "[",
    "{",
    ";",
    ",",
    ".",
    "@",
    "/*",
    "--",
    "\n",
    "\0",
    "é",
    "🦀",
    "\\",
    "=",
    " ",
    " end ",
    " case ",
    " as begin ",
    "99999999999999999999",
];

/// A few cuts, copies and insertions.
fn mangle(samples: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = samples[random.usize(..samples.len())].clone();
    for _ in 0..random.usize(1..4) {
        let (other, at) = (&samples[random.usize(..samples.len())], random.usize(..=bytes.len()));
        let (end, from) = ((at + random.usize(..3) * random.usize(..9)).min(bytes.len()), random.usize(..other.len()));
        let new = match random.u8(..8) {
            0..3 => PIECES[random.usize(..PIECES.len())].as_bytes(),
            3..5 => &other[from..other.len().min(from + random.usize(..30))],
            5 => &[random.u8(..)],
            _ => &[],
        };
        bytes.splice(at..end, new.iter().copied());
    }
    bytes
}

#[test]
fn mangled_statements() {
    let mut bench = Bench::new(&[]);
    let attach = format!("attach '{}' as a (mandate = '1')", bench.new_database(Backend::Sqlite));
    let columns = "(id integer primary key, v text, n integer)";
    bench.run(&format!(
        "{attach}; create table t@a {columns}; create table u@a {columns}; insert into t@a values (1, 'a', 1)"
    ));
    // A dry run keeps a mangled name from becoming a file.
    let mut session = Session::new(Options { dry_run: true, home: Some(bench.path("home.db").display().to_string()) });
    session.execute(&format!("{attach}; define x = 'it''s'; define n = 5")).unwrap();
    let (samples, mut random, trials) = (STATEMENTS.map(Vec::from), Rng::with_seed(1), effort(4000, 300_000));
    let mut run = |_: &usize| {
        let text = String::from_utf8_lossy(&mangle(&samples, &mut random)).into_owned();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| session.execute(&text)));
        let _ = session.execute("rollback");
        outcome.unwrap_or_else(|_| panic!("{text:?}")).is_ok()
    };
    let accepted = (0..trials).filter(&mut run).count();
    println!("trials: mangled statements: {trials}, of which {accepted} ran");
    assert!(accepted > trials / 100 && accepted < trials / 2, "{accepted}");
}

#[test]
fn mangled_files() {
    let (mut bench, mut random, trials) = (Bench::new(&[]), Rng::with_seed(1), effort(100, 5000));
    bench.run(
        "attach 'sqlite::memory:' as a; create table t@a (id integer, n decimal(9,2), day date, v text);
        insert into t@a values (1, 1.5, '2026-01-31', 'a,\"é\"\n'), (2, null, null, ''), (3, -2, '2026-02-01', 'c')",
    );
    for ending in ["csv", "tsv", "csv.gz", "json", "jsonl", "xlsx"] {
        let (name, mut refused) = (format!("t.{ending}"), 0);
        bench.run(&format!("sync t@a to '{}' identified by id", bench.path(&name).display()));
        let samples = [std::fs::read(bench.path(&name)).unwrap()];
        for _ in 0..trials {
            let compare =
                format!("compare {} to t@a identified by id", bench.file(&name, mangle(&samples, &mut random)));
            refused += usize::from(bench.session.execute(&compare).is_err());
        }
        println!("trials: mangled files, {ending}: {trials}, of which {refused} were refused");
        assert!(refused > trials / 4);
    }
}

/// Each is given 2 GB, and a minute of processor time that only work in the square of its size would need.
#[test]
fn input_past_a_limit_is_refused_and_long_input_is_not() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    write("wide.csv", "a,".repeat(3_000_000));
    write("deep.json", format!("[{{\"id\": 1, \"v\": {}{}}}]", "[".repeat(200_000), "]".repeat(200_000)));
    write("names.jsonl", (0..20_000).map(|i| format!("{{\"c{i}\": 1}}\n")).collect());
    std::os::unix::fs::symlink("/dev/zero", folder.path().join("endless.jsonl")).unwrap();
    for (start, repeated, times, end, expected) in [
        ("select ", "(", 100_000, "", "100 levels"),
        ("", "create task t as ", 3000, "select 1", "100 levels"),
        ("sync a to b with insert after begin select ", "case ", 90, "; end", "syntax error"),
        ("create task t as begin ", "as begin ", 90, "", "syntax error"),
        ("sync a to b identified by ", "id, ", 20_000, "id", "10000 tables and columns"),
        ("select 1", " union distinct on a select 1", 100, "", "40 of"),
        ("select ", "1+", 20_000, "1", "depth limit"),
        ("select '", "0123456789", 7_000_000, "'", "64 MB"),
        ("select length('", "0123456789", 1_000_000, "') as n", "10000000"),
        ("selct ", "1,", 500_000, "", "did you mean"),
        ("selct ", "${ ", 200_000, "", "100 levels"),
        ("selct ", "a://", 200_000, "", "did you mean"),
        ("selct ", "token=x ", 200_000, "", "did you mean"),
        ("from 'wide.csv'", "", 0, "", "columns"),
        ("from 'endless.jsonl'", "", 0, "", "256 MB"),
        ("from 'names.jsonl'", "", 0, "", "10000 names"),
        ("select length(v::text) from 'deep.json'; sync 'deep.json' to t identified by id", "", 0, "", "400000"),
    ] {
        write("input", format!("{start}{}{end};", repeated.repeat(times)));
        let shell = "ulimit -d 2000000; ulimit -t 60; exec \"$0\" --home home.db --format csv < input";
        let output = command("sh", folder.path(), &["-c", shell, BINARY]).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(matches!(output.status.code(), Some(0 | 1)) && said.contains(expected), "{start}{repeated}…: {said}");
        assert!(said.len() < 10_000, "{start}{repeated}…: {}", &said[..300]);
    }
}
