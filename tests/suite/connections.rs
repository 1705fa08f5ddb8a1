//! TLS, passwords, sockets, and servers that fail.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::servers::{authority, free_port, mariadb, postgres};
use crate::support::{ALL, Backend, Bench};

fn ask(url: &str, query: &str) -> String {
    format!("attach '{url}' as s; from native@s($$ {query} $$)")
}

#[test]
fn tls_modes_mean_what_they_say() {
    let files = Bench::new(&[]);
    let stranger = files.file("stranger.pem", authority().pem()).replace('\'', "");
    let (pg, my) = (postgres(), mariadb());
    let pg_url = |host: &str, options: String| format!("postgres://postgres@{host}:{}/postgres?{options}", pg.port);
    let my_url = |host: &str, options: String| format!("mysql://root@{host}:{}/mysql?{options}", my.port);
    let (pg_ca, my_ca) =
        (pg.folder.join("ca.pem").display().to_string(), my.folder.join("ca.pem").display().to_string());
    // With whether the link is encrypted, or None if it is refused.
    for (url, encrypted) in [
        (pg_url("127.0.0.1", "sslmode=disable".into()), Some("0")),
        (pg_url("127.0.0.1", String::new()), Some("1")),
        (pg_url("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={pg_ca}")), Some("1")),
        (pg_url("localhost", format!("sslmode=verify-full&sslrootcert={pg_ca}")), Some("1")),
        (pg_url("127.0.0.1", format!("sslmode=verify-full&sslrootcert={pg_ca}")), None),
        (pg_url("localhost", format!("sslmode=require&sslrootcert={stranger}")), None),
        (pg_url("", format!("host={}", pg.folder.display())), Some("0")),
        (my_url("127.0.0.1", "ssl-mode=disabled".into()), Some("0")),
        (my_url("127.0.0.1", String::new()), Some("1")),
        (my_url("localhost", format!("ssl-mode=verify_identity&ssl-ca={my_ca}")), Some("1")),
        (my_url("127.0.0.1", format!("ssl-mode=verify_identity&ssl-ca={my_ca}")), None),
        (my_url("localhost", format!("ssl-mode=verify_ca&ssl-ca={stranger}")), None),
    ] {
        let query = match url.starts_with("postgres") {
            true => "select ssl::int from pg_stat_ssl where pid = pg_backend_pid()",
            false => {
                "select variable_value <> '' from information_schema.session_status where variable_name = 'ssl_cipher'"
            }
        };
        match encrypted {
            Some(expected) => assert_eq!(Bench::new(&[]).rows(&ask(&url, query)), expected, "{url}"),
            None => drop(Bench::new(&[]).fails(&ask(&url, query), &["certificate"])),
        }
    }
}

#[test]
fn passwords_work_and_are_never_shown() {
    let (mut bench, port) = (Bench::new(&[Backend::Postgres]), postgres().port);
    bench.run("execute $$ create role guarded login password 'p@ss:/word'; create role encrypted login $$ on a; define secret = 'p@ss:/word'");
    let passfile =
        bench.file("pgpass", format!("other:*:*:*:wrong\n127.0.0.1:{port}:*:guarded:p@ss\\:/word\n")).replace('\'', "");
    std::fs::set_permissions(&passfile, PermissionsExt::from_mode(0o600)).unwrap();
    for (user, options) in [
        ("guarded:${secret}", String::new()),
        ("guarded", format!("passfile={passfile}")),
        ("encrypted", "sslmode=allow".into()),
    ] {
        assert_eq!(
            bench.rows(
                &(ask(&format!("postgres://{user}@127.0.0.1:{port}/postgres?{options}"), "select 1") + "; detach s")
            ),
            "1"
        );
    }
    for url in [
        format!("postgres://guarded:hunter2@127.0.0.1:{port}/postgres"),
        format!("mysql://guarded:hunter2@127.0.0.1:{}/mysql", mariadb().port),
    ] {
        assert!(!bench.fails(&ask(&url, "select 1"), &["guarded"]).contains("hunter2"));
        assert!(!bench.rows("show connections; detach s").contains("hunter2"));
    }
}

#[test]
fn a_server_that_is_down_or_silent_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["postgres", "mysql"] {
        for port in [free_port(), silent.local_addr().unwrap().port()] {
            Bench::new(&[]).fails(
                &ask(&format!("{scheme}://u@127.0.0.1:{port}/d?connect_timeout=1"), "select 1"),
                &["cannot connect"],
            );
        }
    }
}

#[test]
fn a_connection_lost_in_mid_read_deletes_nothing() {
    let mut bench = Bench::new(&[Backend::Postgres, Backend::Mariadb, Backend::Sqlite]);
    bench.run("create table t@c (id integer primary key); insert into t@c values (-1)");
    bench.run("execute $$ create function die(n int) returns int begin if n = 150000 then kill connection_id(); end if; return n; end $$ on b");
    let postgres = "native@a($$ select n as id, n < 150000 or pg_terminate_backend(pg_backend_pid()) as alive from generate_series(1, 200000) n $$)";
    for (alias, source) in [("a", postgres), ("b", "native@b($$ select die(seq) as id from seq_1_to_200000 $$)")] {
        bench.fails(&format!("sync {source} to t@c {ALL}"), &[]);
        assert_eq!(
            (bench.table("t@c"), bench.rows(&format!("from native@{alias}($$ select 1 $$)"))),
            ("-1".into(), "1".into())
        );
    }
}
