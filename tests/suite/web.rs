//! Web services as source and as target.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

use crate::command::{BINARY, call, command, start};
use crate::servers::write_certificates;
use crate::support::{ALL, Backend, Bench};
use crate::web_server::{JsonServer, Request, Scripted, reply};

/// With the service as `s`, and a table `t@a` with the ids 1 to 3.
fn with_service(url: &str, options: &str) -> Bench {
    let mut bench = Bench::new(&[Backend::Sqlite]);
    let options = if options.is_empty() { String::new() } else { format!("({options})") };
    bench.run(&format!(
        "attach '{url}' as s {options}; create table t@a (id integer primary key, v text); insert into t@a values (1, 'a'), (2, 'b'), (3, 'c')"
    ));
    bench
}

/// Three of seven rows.
fn page(from: usize) -> serde_json::Value {
    (from..7.min(from + 3)).map(|id| json!({ "id": id })).collect()
}

#[test]
fn every_way_of_paging_reads_all_rows() {
    let server = Scripted::start(|request, _| {
        let from = request.number("from").unwrap_or(0);
        let next = (from < 4).then_some(from + 3);
        let link = next.map(|next| format!("?from={next}"));
        match request.line[5..].split('?').next().unwrap() {
            "header" => reply(
                &link.map_or("200".into(), |link| {
                    format!("200\nLink: <?a,b>; rel=\"prev\", <{link}>; rel=\"next last\"")
                }),
                page(from),
            ),
            "odata" => reply("200", json!({ "value": page(from), "@odata.nextLink": link })),
            "path" => reply("200", json!({ "a": { "b": page(from) }, "links": { "next": link } })),
            "cursor" => reply("200", json!({ "data": page(from), "meta": { "next_cursor": next } })),
            "numbered" => reply("200", page(3 * (from - 1))),
            "moved" => reply("301\nLocation: /odata", ""),
            _ => reply("200", page(from)),
        }
    });
    let mut bench = with_service(&server.url, "");
    for table in [
        "header@s",
        "odata@s",
        "moved@s",
        "path@s (rows = 'a.b', next = 'links.next')",
        "cursor@s (rows = 'data', next = 'meta.next_cursor', cursor = 'from')",
        "numbered@s (page = 'from')",
        "x@s (path = 'offset', offset = 'from')",
    ] {
        assert_eq!(bench.rows(&format!("select count(*), max(id) from {table}")), "7|6", "{table}");
        assert_eq!(
            bench.rows(&format!("delete from t@a; sync {table} to t@a parallel 4; select count(*) from t@a")),
            "7",
            "{table}"
        );
    }
    bench.fails("from path@s (rows = 'a.b')", &["links.next", "further page"]);
    bench.fails("from path@s (rows = 'a.b', next = 'links.nxt')", &["links.next"]);
    assert_eq!(bench.rows("select count(*) from path@s (rows = 'a.b', next = null)"), "3");
}

#[test]
fn a_source_that_goes_wrong_deletes_nothing() {
    let elsewhere = Scripted::start(|_, _| reply("200", "[]"));
    let other = elsewhere.url.clone();
    let server = Scripted::start(move |request, _| {
        match (request.line[5..].split('?').next().unwrap(), request.line.contains('?')) {
            ("same", _) => reply("200", page(0)),
            (_, false) => reply("200\nLink: <?more>; rel=next", page(1)),
            ("loop", _) => reply("200\nLink: <?more>; rel=next", page(4)),
            ("html", _) => reply("200", "<!DOCTYPE html><html>Log in</html>"),
            ("large", _) => reply("200", format!("[{}]", " ".repeat(2 << 20))),
            ("cut", _) => reply("200", "[{\"id\": 5}]").replace("5}]", ""),
            ("link", _) => reply(&format!("200\nLink: <{other}/x>; rel=next"), "[]"),
            ("redirect", _) => reply(&format!("302\nLocation: {other}/x"), ""),
            ("object", _) => reply("200", "{\"error\": \"quota\"}"),
            ("numbers", _) => reply("200", "[1, 2]"),
            ("overlap", _) => reply("200", page(3)),
            ("late", _) => reply("429\nRetry-After: 86400", ""),
            ("slow", _) => {
                std::thread::sleep(Duration::from_secs(3));
                reply("200", "[]")
            }
            _ => reply("500", format!("{:?} is not welcome", request.header("authorization"))),
        }
    });
    let mut bench = with_service(&server.url, "bearer = 's3cret', retries = 1, max_megabytes = 1");
    for (table, cause) in [
        ("same@s (page = 'p')", "loops"),
        ("loop@s", "loops"),
        ("html@s", "HTML"),
        ("large@s", "larger than 1 MB"),
        ("cut@s", "GET"),
        ("link@s", "another origin"),
        ("redirect@s", "another origin"),
        ("object@s", "no list of rows"),
        ("numbers@s", "an object for each row"),
        ("overlap@s", "more than once"),
        ("late@s", "asks to wait"),
        ("slow@s (timeout = 0.5)", "no answer"),
        ("broken@s", "500"),
    ] {
        assert!(!bench.fails(&format!("sync {table} to t@a {ALL}"), &[cause]).contains("s3cret"));
    }
    bench.fails(&format!("sync t@a to overlap@s {ALL}"), &["more than once in the target"]);
    assert_eq!(
        (bench.table("t@a").as_str(), elsewhere.requests().len(), server.writes().len()),
        ("1|a; 2|b; 3|c", 0, 0)
    );
}

#[test]
fn a_row_that_slips_between_counted_pages_is_not_lost_or_doubled() {
    // Pages of two, of the rows 0 to 4. The row 0 goes away after the first request.
    let slipping = || {
        Scripted::start(|request, before| {
            let from = request.number("from").unwrap_or(0);
            let ids = (usize::from(from + before > 0)..5).skip(from).take(2);
            reply("200", ids.map(|id| json!({ "id": id })).collect::<serde_json::Value>())
        })
    };
    let server = slipping();
    let mut bench = with_service(&server.url, "offset = 'from'");
    assert_eq!(bench.sync(&format!("sync t@s to t@a {ALL}")), [1, 0, 0]);
    assert_eq!(bench.rows("select id from t@a order by id"), "1; 2; 3; 4");

    let server = slipping();
    let mut bench = with_service(&server.url, "offset = 'from'");
    assert_eq!(bench.sync("sync (select id from t@a) to t@s with insert"), [0, 0, 0]);
    assert_eq!(server.writes(), [""; 0]);

    let server = slipping();
    let mut bench = with_service(&server.url, "offset = 'from'");
    bench.run("sync t@s to u@a identified by id named n track version id");
    assert_eq!(bench.rows("select id from u@a order by id"), "1; 2; 3; 4");

    let restless = Scripted::start(|request, before| {
        let from = request.number("from").unwrap_or(0);
        reply("200", if from < 2 { json!([{ "id": 10 * before + from }]) } else { json!([]) })
    });
    let mut bench = with_service(&restless.url, "offset = 'from'");
    bench.fails(&format!("sync t@s to t@a {ALL}"), &["keep moving"]);
    assert_eq!(bench.table("t@a"), "1|a; 2|b; 3|c");
}

#[test]
fn values_stay_values_in_paths_parameters_and_headers() {
    let server = Scripted::start(|request, _| {
        reply(
            "200",
            if request.line.starts_with("GET") { r#"[{"id": "a/b?c#d é"}, {"id": "007"}, {"id": ".."}]"# } else { "" },
        )
    });
    let mut bench = with_service(
        &format!("{}/api/", server.url.replace("//", "//app:p%40ss@")),
        "params = {v: 2}, headers = {'X-Tenant': 'one'}",
    );
    bench.run("define odd = '../x?y=1&z'; from x@s (path = 'by/${odd}/all', params = {q: ${odd}, none: null}, headers = {'X-Q': ${odd}})");
    let request = server.requests().remove(0);
    assert_eq!(request.line, "GET /api/by/..%2Fx%3Fy%3D1%26z/all?v=2&q=..%2Fx%3Fy%3D1%26z");
    assert_eq!(
        ["x-tenant", "x-q", "authorization"].map(|name| request.header(name).unwrap()),
        ["one", "../x?y=1&z", "Basic YXBwOnBAc3M="]
    );
    bench.fails("from x@s (headers = {a: 'x' || chr(10) || 'Host: y'})", &["line break"]);
    bench.fails("define up = '..'; from x@s (path = 'a/${up}/b')", &["'..' cannot be a part"]);
    assert_eq!(bench.sync("sync (select 'z' as id) to x@s with delete continue on first 1 error"), [0, 0, 2]);
    assert_eq!(server.writes(), ["DELETE /api/x/007?v=2", "DELETE /api/x/a%2Fb%3Fc%23d%20%C3%A9?v=2"]);
}

#[test]
fn a_post_is_repeated_only_if_it_was_surely_not_taken() {
    static NEXT_ID: AtomicUsize = AtomicUsize::new(100);
    let server = Scripted::start(|request: &Request, before| match (request.line.as_str(), before) {
        ("GET /t", _) => reply(
            "200",
            (100..NEXT_ID.load(Ordering::SeqCst))
                .map(|id| json!({"id": id, "v": (["a", "b", "c"][id - 100])}))
                .collect::<serde_json::Value>(),
        ),
        (_, 0) => reply("429\nRetry-After: 0", ""),
        (_, 2) => String::new(),
        (_, 3) => reply("502", ""),
        (_, 4) => reply("422", "{\"error\": \"not now\"}"),
        _ => reply(&format!("201\nLocation: /t/{}", NEXT_ID.fetch_add(1, Ordering::SeqCst)), ""),
    });
    let (mut bench, sync) = (with_service(&server.url, ""), "sync t@a to t@s named n generate ids");
    bench.fails(sync, &["id = 2", "not sent again", "1 rows were written"]);
    bench.fails(sync, &["502", "not sent again", "0 rows were written"]);
    bench.fails(sync, &["422", "not now"]);
    assert_eq!(bench.settles(sync), [2, 0, 0]);
    assert_eq!(server.writes().iter().map(|write| &write[14..15]).collect::<String>(), "aabbbbc");
    assert_eq!(bench.rows("select source_id, target_id from ids@syncql"), "1|100; 2|101; 3|102");
}

/// A service that has `rows`, takes each POST, and then gives the answer that `answer` makes of the new id.
fn collecting(rows: serde_json::Value, answer: impl Fn(usize) -> String + Send + Sync + 'static) -> Scripted {
    let rows = Mutex::new(rows.as_array().unwrap().clone());
    Scripted::start(move |request, _| {
        let mut rows = rows.lock().unwrap();
        if request.line.starts_with("GET") {
            return reply("200", json!(*rows));
        }
        let (mut row, id) = (serde_json::from_str::<serde_json::Value>(&request.body).unwrap(), 100 + rows.len());
        row["id"] = id.into();
        rows.push(row);
        drop(rows);
        answer(id)
    })
}

#[test]
fn a_row_that_the_service_took_in_spite_of_an_error_is_not_doubled() {
    let server = collecting(json!([{"id": 100, "v": "a"}]), |id| match id {
        101 => reply("504", ""),
        102 => String::new(),
        _ => reply("201", "{}"),
    });
    let (mut bench, sync) = (with_service(&server.url, ""), "sync t@a to t@s named n generate ids");
    bench.fails(sync, &["id = 1", "504"]);
    bench.fails(sync, &["id = 2", "not sent again"]);
    bench.fails(sync, &["id = 3", "did not say"]);
    assert_eq!(bench.settles(sync), [0; 3]);
    // The service's own row with the same values is not taken for ours.
    assert_eq!(bench.rows("select source_id, target_id from ids@syncql"), "1|101; 2|102; 3|103");
    assert_eq!(server.writes().len(), 3);
}

#[test]
fn a_row_that_apply_to_inserted_without_an_answer_is_found_in_the_target() {
    let server =
        Scripted::start(
            |_, before| if before == 0 { reply("504", "") } else { reply("201", json!({ "id": 50 + before })) },
        );
    let mut bench = with_service(&server.url, "");
    bench.run("create table app@a (id integer primary key, v text); insert into app@a values (40, 'a')");
    let sync = "sync t@a to app@a identified by id apply to t@s named n generate ids";
    bench.fails(sync, &["id = 1", "504"]);
    // What the service does behind its answer.
    bench.run("insert into app@a values (50, 'a')");
    assert_eq!(bench.sync(sync), [2, 0, 0]);
    assert_eq!(bench.rows("select source_id, target_id from ids@syncql"), "1|50; 2|51; 3|52");
    assert_eq!(server.writes().len(), 3);
}

#[test]
fn rows_that_killed_runs_inserted_are_not_doubled() {
    let (taken, moments) = channel();
    let server = collecting(json!([]), move |id| {
        if [106, 113].contains(&id) {
            taken.send(()).unwrap();
            std::thread::sleep(Duration::from_secs(30));
        }
        reply("201", json!({ "id": id }))
    });
    let folder = TempDir::new().unwrap();
    let rows = "select 'k' || range as id, range % 4 as n, range % 4 * 0.25 as share, date '2020-01-02' as day,
        if(range % 4 > 1, {'a': [range % 2]}, null) as nested from range(20)";
    let sync = format!("sync ({rows}) to t@s {ALL} identified by id named n generate ids");
    let script = format!("attach '{}' as s; {sync}", server.url);
    for _ in 0..2 {
        let mut run = start(BINARY, folder.path(), &["-c", &script]);
        moments.recv_timeout(Duration::from_secs(60)).unwrap();
        run.kill().and_then(|()| run.wait()).unwrap();
    }
    let wrong = format!(
        "select count(*) as pairs, count(distinct target_id) as targets, count(*) filter (r.n <> t.n) as wrong
        from ({rows}) r join ids@syncql on source_id = r.id join t@s t on t.id::text = target_id"
    );
    let (_, out, errors) = call(folder.path(), &["--format", "csv", "-c", &format!("{script}; {sync}; {wrong}")], "");
    assert!(
        out.contains("t@s,6,0,0,14,") && out.contains("t@s,0,0,0,20,") && out.ends_with("20,20,0\n"),
        "{out}{errors}"
    );
    assert_eq!(server.writes().len(), 20);
}

#[test]
fn oauth_tokens_are_fetched_reused_and_renewed() {
    let tokens =
        Scripted::start(|_, before| reply("200", json!({ "access_token": format!("t{before}"), "expires_in": 3600 })));
    let server = Scripted::start(|request, before| match (request.header("authorization"), before) {
        (Some("Bearer t0"), ..=1) | (Some("Bearer t1"), _) => reply("200", page(0)),
        _ => reply("401", ""),
    });
    let options = format!(
        "token_url = '{}/token', client_id = 'app', client_secret = 'p ss', scope = 'read all', rate = 10",
        tokens.url
    );
    let (mut bench, started) = (with_service(&server.url, &options), Instant::now());
    bench.run("from t@s; from t@s; from t@s");
    assert!(started.elapsed() >= Duration::from_millis(300));
    assert_eq!(tokens.writes(), ["POST /token grant_type=client_credentials&scope=read+all"; 2]);
    assert_eq!(tokens.requests()[0].header("authorization"), Some("Basic YXBwOnArc3M="));
}

#[test]
fn https_wants_a_certificate_that_it_trusts() {
    let bench = Bench::new(&[]);
    write_certificates(bench.folder.path());
    let server = Scripted::serve(Some(bench.folder.path()), |_, _| reply("200", page(6)));
    let mut syncql = command(
        BINARY,
        bench.folder.path(),
        &["--format", "csv", "-c", &format!("attach '{}' as s; from t@s", server.url)],
    );
    assert!(String::from_utf8_lossy(&syncql.output().unwrap().stderr).contains("certificate"));
    assert_eq!(syncql.env("SSL_CERT_FILE", "ca.pem").output().unwrap().stdout, b"id\n6\n");
}

#[test]
fn json_server_is_read_and_written() {
    let server = JsonServer::start(
        r#"{"people": [{"id": 1, "v": "old", "address": {"city": "Oslo"}}, {"id": 9, "v": "gone"}], "new": [], "own": []}"#,
    );
    let mut bench = with_service(&server.url, "params = {_limit: 2}");
    assert_eq!(
        bench.settles(&format!("sync t@a to people@s (update = 'put', page = '_page') {ALL} parallel 2")),
        [2, 1, 1]
    );
    assert_eq!(
        bench.rows("select id, v, address.city from people@s (page = '_page') order by id"),
        "1|a|Oslo; 2|b|NULL; 3|c|NULL"
    );
    bench.fails("from people@s", &["has 3 rows, and gave 2"]);
    let typed = "(select range as id, range / 3 as share, 1.50 as price, date '2020-01-02' as day, range > 1 as flag, {'a': [range]} as nested from range(1, 6))";
    assert_eq!(
        bench.settles(&format!("sync {typed} to new@s (page = '_page') identified by id named n keep ids once")),
        [5, 0, 0]
    );
    assert_eq!(bench.rows("select count(*) from ids@syncql"), "5");
    let own = "sync (select id + 10 as id, v from t@a) to own@s (page = '_page') with insert or update or delete set gone = true identified by id named o generate ids";
    bench.fails(own, &["no column \"gone\""]);
    let own = own.replace("set gone = true ", "");
    assert_eq!(bench.settles(&own), [3, 0, 0]);
    assert_eq!(
        bench.settles(&format!("{own} add columns").replace("v from t@a", "upper(v) as v from t@a where id > 1")),
        [0, 2, 1]
    );
    assert_eq!(bench.table("own@s (page = '_page')"), "B|2; C|3");
    bench.fails("begin; sync t@a to people@s", &["between begin and commit"]);
}

#[test]
fn an_increment_without_rows_is_no_error() {
    let server = Scripted::start(|request, _| match request.number("since") {
        Some(0) => reply("200", r#"[{"id": 1, "version": 5, "address": {"city": "Oslo"}}]"#),
        Some(5) => reply("200", r#"[{"id": 2, "version": 6, "address": null}]"#),
        _ => reply("200", "[]"),
    });
    let mut bench = with_service(&server.url, "");
    let sync = "sync t@s (params = {since: ${LastVersion}}) to t@a with update all except version map v = address.city named n track version version";
    assert_eq!([bench.sync(sync), bench.sync(sync), bench.sync(sync)], [[0, 1, 0], [0, 1, 0], [0; 3]]);
    assert_eq!(bench.table("t@a"), "1|Oslo; 2|NULL; 3|c");
    bench.fails(&format!("sync t@s to t@a {ALL}"), &["allow empty source"]);
    assert_eq!(bench.rows("sync t@s to missing@a; show tables from a"), "a|t|true");
}

#[test]
fn apply_to_compares_in_one_place_and_writes_in_another() {
    let server = Scripted::start(|_, _| reply("200", "{}"));
    let mut bench = with_service(&server.url, "");
    let url = bench.new_database(Backend::Postgres);
    bench.run(&format!(
        "attach '{url}' as b; create table t@b (id integer primary key, v text, flag boolean); insert into t@b values (2, 'x', true), (9, 'z', null);
        attach '{url}' as app (read_only = true); create table copy@a (id integer primary key, v text check (v <> 'c')); insert into copy@a select id, v from t@b"
    ));
    assert_eq!(
        bench.sync(&format!("sync t@a to t@app {ALL} apply to t@s (update = 'put', item = '({{id}})') named n once")),
        [2, 1, 1]
    );
    assert_eq!(
        server.writes(),
        [
            "DELETE /t(9)",
            r#"PUT /t(2) {"id":2,"v":"b","flag":true}"#,
            r#"POST /t {"id":1,"v":"a"}"#,
            r#"POST /t {"id":3,"v":"c"}"#
        ]
    );
    assert_eq!((server.requests().len(), bench.rows("select count(*) from processed@syncql").as_str()), (4, "3"));
    bench.fails(&format!("sync t@a to t@app {ALL} apply to copy@a"), &["id = 3", "CHECK"]);
    assert_eq!(bench.table("copy@a"), "2|x; 9|z");
    bench.run(&format!("sync t@a to t@app {ALL} apply to copy@a continue on first 1 error"));
    assert_eq!([bench.table("copy@a"), bench.table("t@b")], ["1|a; 2|b", "2|x|true; 9|z|NULL"]);
}
