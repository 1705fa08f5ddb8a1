//! Files as people save them, broken files, and files as targets.

use std::os::unix::fs::PermissionsExt;

use crate::support::{ALL, Backend, Bench};

fn prices() -> Bench {
    let mut bench = Bench::new(&[Backend::Duckdb]);
    bench.run("create table t@a (id integer primary key, zip text, price decimal(8,2), day date)");
    bench
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one() {
    let utf16 = "\u{feff}id\tzip\tprice\tday\r\n1\t00123\t1234.50\t2026-01-31\r\n2\t\"\"\t\t2026-02-01\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        "\"id\",\"zip\",\"price\",\"day\"\n\"1\",\"00123\",\"1234.50\",\"2026-01-31\"\n\"2\",\"\",\"\",\"2026-02-01\"\n",
        "id,zip,price,day\n1,00123,1234.50,2026-01-31\n2,\"\",,2026-02-01",
        "sep=;\r\nID; Zip ;price;day;\r\n1;00123;1.234,50;31.01.2026;\r\n;;;;\r\n2;\"\";;01.02.2026;\r\n",
        "Prices,,,\nExported,today\n\nid,zip,price,day\r1,00123,\"1,234.50\",1/31/2026\r\r2,\"\",,2/1/2026\r",
    ];
    for content in texts.map(Vec::from).into_iter().chain([utf16]) {
        let mut bench = prices();
        bench.settles(&format!("sync {} to t@a", bench.file("f.csv", content)));
        assert_eq!(bench.table("t@a"), "1|00123|1234.50|2026-01-31; 2||NULL|2026-02-01");
    }
}

#[test]
fn a_broken_or_ambiguous_file_names_the_cause() {
    let mut bench = prices();
    bench.run("insert into t@a (id) values (9)");
    let cases: [(&str, &[u8], &[&str]); 10] = [
        ("f.csv", b"id,zip\n1,a\n2\n", &["line 3", "delimiter"]),
        ("f.csv", b"id,zip\n1,\"a\n", &["line 2", "never closed"]),
        ("f.csv", b"id,zip\n1,\xe9\n", &["line 2", "encoding"]),
        ("f.csv", b"id;price\n1;1.234\n", &["ambiguous", "decimal"]),
        ("f.csv", b"id,day\n1,03/04/2026\n", &["ambiguous", "dateformat"]),
        ("f.csv", b"", &["empty"]),
        ("f.json", b"[{\"id\": 1},", &["cut off"]),
        ("f.jsonl", b"{\"id\": 1}\n{\"id\": ", &["line 2"]),
        ("f.parquet", b"PAR1", &["f.parquet"]),
        ("f.xlsx", b"PK", &["not a whole xlsx"]),
    ];
    for (name, content, words) in cases {
        bench.fails(&format!("sync {} to t@a {ALL} allow empty source", bench.file(name, content)), words);
    }
    assert_eq!(bench.rows("select id from t@a"), "9");
}

#[test]
fn a_target_file_keeps_all_that_did_not_change() {
    let mut bench = prices();
    let file =
        bench.file("f.csv", "\u{feff}Prices\r\n\r\nnote;price;id\r\n\"as is\";1,5;3\r\nold;2,00;1\r\ngone;0;2\r\n");
    std::fs::set_permissions(bench.path("f.csv"), PermissionsExt::from_mode(0o640)).unwrap();
    bench.run("insert into t@a (id, price) values (0, 7), (1, 2.25), (3, 1.5)");
    assert_eq!(bench.settles(&format!("sync (select id, price from t@a) to {file} {ALL} identified by id")), [1, 1, 1]);
    let content = std::fs::read_to_string(bench.path("f.csv")).unwrap();
    assert_eq!(content, "\u{feff}Prices\r\n\r\nnote;price;id\r\n\"as is\";1,5;3\r\nold;2,25;1\r\n;7,00;0\r\n");
    assert_eq!(bench.path("f.csv").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_pattern_reads_all_its_files_by_column_name() {
    let mut bench = prices();
    let _ = [bench.file("part1.csv", "id,zip\n1,a\n"), bench.file("part2.csv", "ZIP;id\nb;2\n")];
    let pattern = format!("'{}'", bench.path("part*.csv").display());
    assert_eq!(bench.table(&pattern), "1|a; 2|b");
    bench.fails(&format!("sync t@a to {pattern}"), &["only be a source"]);
    bench.file("part3.csv", "id\n3\n");
    bench.fails(&format!("sync {pattern} to t@a"), &["part3.csv has no column"]);
}

#[test]
fn a_file_is_paired_by_the_key_of_its_source() {
    let mut bench = prices();
    bench.run("insert into t@a (id) values (1)");
    assert_eq!(bench.settles(&format!("sync t@a to '{}'", bench.path("f.jsonl").display())), [1, 0, 0]);
}

#[test]
fn a_file_can_be_either_side_of_a_named_sync_both_ways() {
    for template in ["FILE and t@a", "t@a and FILE"] {
        let mut bench = Bench::new(&[Backend::Sqlite]);
        bench.run("create table t@a (id integer primary key, v text); insert into t@a values (3, 'c'), (4, 'd')");
        let file = bench.file("f.csv", "id,v\n1,a\n2,b\n");
        let sync = format!("sync {} {ALL} named pair", template.replace("FILE", &file));
        assert_eq!(bench.settles(&sync), [4, 0, 0]);
        bench.file("f.csv", "id,v\n1,a\n2,b\n3,edited\n");
        bench.run("update t@a set v = 'too' where id = 1; delete from t@a where id = 2");
        assert_eq!(bench.settles(&sync), [0, 2, 2]);
        assert_eq!([bench.table(&file), bench.table("t@a")], ["1|too; 3|edited"; 2]);
        assert_eq!(bench.sync(&format!("reset sync pair all; delete from t@a where id = 1; {sync}")), [1, 0, 0]);
    }
}
