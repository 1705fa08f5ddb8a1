//! Names and values that look like SQL, placeholders, formulas or terminal commands stay what they are.

use syncql::Value;

use crate::support::{ALL, Backend, Bench, on_every_backend};

const TEXTS: [&str; 16] = [
    "'); drop table t; --",
    "\"; drop table t; --",
    "`; drop table t; #",
    "\\'; select '\\",
    "${env:HOME} $${x} #Mandate#",
    "$$; $x$; $1 ? :a %s %",
    "=cmd|' /c calc'!A1",
    "+1 -1 @sum(A1)",
    "\u{1b}[2J\u{1b}]0;title\u{7}",
    "line\nbreak\r\nand\ttab",
    "/* open",
    "{\"a\": [1]}",
    "a.b@c",
    "_x0041_ &amp; <b>",
    "../../etc/passwd",
    "\u{202e}ÉΣß",
];

/// Defines `${t0}` and so on, and returns a query with each text as a value and as the name of a column.
fn hostile_rows(bench: &mut Bench) -> String {
    (0..TEXTS.len()).for_each(|i| bench.session.define(&format!("t{i}"), Value::Text(TEXTS[i])));
    let row = |row: usize| {
        let cells = (0..TEXTS.len()).map(|i| format!("${{t{}}} as \"${{t{i}}}\"", (i + row) % TEXTS.len()));
        format!("select {}", cells.collect::<Vec<_>>().join(", "))
    };
    format!("({})", (0..TEXTS.len()).map(row).collect::<Vec<_>>().join(" union all "))
}

#[track_caller]
fn assert_holds_the_texts(bench: &mut Bench, table: &str) {
    let result = bench.run(&format!("from {table}"));
    assert_eq!(Vec::from_iter(result.fields.iter().map(|field| field.name.as_str())), TEXTS, "{table}");
    assert_eq!(result.rows().count(), TEXTS.len());
    for row in result.rows() {
        let first = TEXTS.iter().position(|text| Value::Text(text) == row[0]).expect(table);
        assert!(row.iter().zip(TEXTS.iter().cycle().skip(first)).all(|(found, text)| *found == Value::Text(text)));
    }
}

fn names_and_values_stay_text(mut bench: Bench, _: Backend) {
    let rows = hostile_rows(&mut bench);
    bench.run(&format!("create table wanted as from {rows}; create task note as select count(*) from changes"));
    for (i, text) in TEXTS.iter().enumerate() {
        let (source, target, key) = (format!("\"${{t{i}}}\"@a"), format!("\"${{t{i}}}\"@b"), format!("\"${{t{i}}}\""));
        let other = format!("\"${{t{}}}\"", (i + 1) % TEXTS.len());
        let state = format!("named {key} track changes using triggers keep ids keep undo task note mode bulk");
        let sync = format!("sync {source} to {target} {ALL} map {other} = {other} || '' {state}");
        bench.run(&format!("sync wanted to {source} identified by {key}; {sync}"));
        let spoil = format!(
            "update {target} set {other} = 'x${{t3}}' where {key} = ${{t0}}; delete from {target} where {key} = '${{t3}}';
            insert into {target} ({key}) values ('${{t0}}${{t3}}')"
        );
        assert_eq!(bench.sync(&format!("{spoil}; {sync}")), [1, 1, 1], "{text}");
        assert_holds_the_texts(&mut bench, &target);
        assert_eq!(bench.sync(&sync), [0; 3]);
        let script = bench.run(&format!("run tasks; undo sync {key}; compare {source} to {target} as sql"));
        script.rows().for_each(|row| drop(bench.run(&format!("execute $script$ {} $script$ on b", row[0]))));
        assert_holds_the_texts(&mut bench, &target);
    }
}

fn logic_and_matching_bind_their_values(mut bench: Bench, backend: Backend) {
    bench.run("create table t@a (id integer, v text); create table t@b (id integer primary key, v varchar(99)); create table log@b (v varchar(99))");
    let texts = TEXTS.into_iter().chain((backend != Backend::Postgres).then_some("a\0'b")).collect::<Vec<_>>();
    for (id, text) in texts.iter().enumerate() {
        bench.session.define("v", Value::Text(text));
        bench.run(&format!("insert into t@a values ({id}, ${{v}}); insert into t@b values ({id}, '${{v}}')"));
        assert_eq!(bench.rows("from native@b($$ select id from t where v = ${v} $$)"), id.to_string());
    }
    let counts = bench.sync(
        "sync (select v, 1 as n from t@a) to t@b identified by v add columns
        match by $$ select id from t where v = '#v#' $$",
    );
    assert_eq!(counts, [0, texts.len() as i64, 0]);
    bench.run("delete from t@b; sync t@a to t@b with insert after begin insert into log@b values ('${source.v}'); end");
    assert_eq!(bench.table("log@b"), bench.table("(select v from t@a)"));
}

on_every_backend!(names_and_values_stay_text, logic_and_matching_bind_their_values);

#[test]
fn files_keep_them_too() {
    let mut bench = Bench::new(&[]);
    let rows = hostile_rows(&mut bench);
    for ending in ["csv", "tsv", "json", "jsonl", "parquet", "xlsx"] {
        let file = format!("'{}'", bench.path(&format!("t.{ending}")).display());
        bench.settles(&format!("sync {rows} to {file} identified by \"${{t0}}\""));
        assert_holds_the_texts(&mut bench, &file);
    }
    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(bench.path("t.xlsx")).unwrap();
    assert!(calamine::Reader::worksheet_formula(&mut workbook, "Sheet1").unwrap().used_cells().next().is_none());
}
