//! No password or token shows in any output, or in any file that syncql keeps.

use tempfile::TempDir;

use crate::command::{BINARY, command};
use crate::servers::{free_port, mariadb, postgres};

const SECRET: &str = "hunter2/Zq";

#[test]
fn no_secret_is_shown_or_stored() {
    let (folder, closed) = (TempDir::new().unwrap(), free_port());
    let (postgres, mariadb) = (postgres().new_database(), mariadb().new_database());
    let with = |url: &str, password: &str| url.replace('@', &format!(":{password}@"));
    let addresses = [
        with(&postgres, "hunter2%2FZq"),
        with(&postgres, SECRET),
        with(&postgres, "${env:SECRET}"),
        with(&postgres, "${given}"),
        with(&postgres.replace("postgres@", "guarded@"), "${env:SECRET}"),
        format!("{postgres}?password={SECRET}"),
        format!("{postgres}?password={SECRET}&unknown=1"),
        with(&mariadb, "hunter2%2FZq"),
        with(&mariadb, "${env:SECRET}"),
        with(&postgres.replace("postgres:", "postgers:"), SECRET),
        format!("http://user:hunter2@127.0.0.1:{closed}"),
        format!("http://127.0.0.1:{closed}?api_key=${{env:SECRET}}"),
    ];
    let options = [
        "bearer = 'hunter2'",
        "bearer = '${env:SECRET}'",
        "headers = {'X-Api-Key': 'hunter2'}",
        "berer = 'x', token = 'hunter2'",
    ];
    let patience = |address: &str| if address.starts_with("http") { "(retries = 0)" } else { "" };
    let attaches = addresses.iter().map(|address| format!("attach '{address}' as c {}", patience(address)));
    let attaches = attaches
        .chain(options.map(|option| format!("attach 'http://127.0.0.1:{closed}' as c (retries = 0, {option})")));
    let mut said = String::new();
    for (i, attach) in attaches.enumerate() {
        let sync = format!("sync (select 1 as id) to t{i}@c identified by id");
        let script = format!(
            "define given = '${{env:SECRET}}'; define password = '{SECRET}'; {attach} nonsense; {attach}; {attach};
            show connections; show defines; show tables; explain {sync}; {sync} named n{i}; {sync} named m{i} task t{i} mode database;
            create task t{i} as {sync}; create job j{i} every 1 days as from missing@c; run job j{i};
            from jobs@syncql; from runs@syncql; from tasks@syncql; from entries@syncql"
        );
        let run =
            |arguments: &[&str]| command(BINARY, folder.path(), arguments).env("SECRET", SECRET).output().unwrap();
        std::fs::write(folder.path().join("script"), &script).unwrap();
        let piped = ["-c", "exec \"$0\" --keep-going --format csv < script", BINARY];
        let outputs = [
            command("sh", folder.path(), &piped).env("SECRET", SECRET).output().unwrap(),
            run(&["script"]),
            run(&["worker", "--until-idle"]),
            run(&["--home", &addresses[i % addresses.len()].replace("${", ""), "-c", "from runs@syncql"]),
        ];
        said.extend(
            outputs
                .iter()
                .flat_map(|output| [&output.stdout, &output.stderr])
                .map(|bytes| String::from_utf8_lossy(bytes)),
        );
    }
    let stored =
        glob::glob(&format!("{}/.local/**/*", folder.path().display())).unwrap().flatten().flat_map(std::fs::read);
    let stored: String = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    assert!(said.contains("would be stored with a secret") && stored.contains("${env:SECRET}"), "{said}");
    for text in [said, stored] {
        assert_eq!(
            Vec::from_iter(text.lines().filter(|line| line.contains("hunter2") || line.contains("Zq"))),
            [""; 0]
        );
    }
}
