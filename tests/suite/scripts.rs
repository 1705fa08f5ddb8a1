//! Runs the scripts in `tests/scripts` against the output beside them, the samples, and the examples in the docs.
//! `UPDATE_EXPECTED=1` writes the outputs anew.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::command::call;
use crate::web_server::JsonServer;

fn files(pattern: &str) -> Vec<PathBuf> {
    let found: Vec<_> =
        glob::glob(&format!("{}/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap().map(Result::unwrap).collect();
    assert!(!found.is_empty(), "{pattern}");
    found
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn scripts_give_their_expected_output() {
    for script in files("tests/scripts/*.sql") {
        let (_, out, errors) =
            call(TempDir::new().unwrap().path(), &["--format", "csv", "--keep-going"], &read(&script));
        let without_seconds = |line: &str| {
            line.rsplit_once(',')
                .filter(|_| line.contains(",complete,") || line.contains(",limited,"))
                .map_or(line, |(rest, _)| rest)
                .to_owned()
        };
        let output =
            out.lines().map(without_seconds).collect::<Vec<_>>().join("\n") + "\n--- standard error\n" + &errors;
        if std::env::var_os("UPDATE_EXPECTED").is_some() {
            std::fs::write(script.with_extension("out"), &output).unwrap();
        }
        assert_eq!(output, read(&script.with_extension("out")), "{}", script.display());
    }
}

/// The `sql` blocks of a page are one script.
#[test]
fn samples_and_the_examples_in_the_docs_run() {
    let examples = |page: &Path| {
        read(page).split("```sql\n").skip(1).filter_map(|rest| rest.split("```").next()).collect::<String>()
    };
    let pages = [files("README.md"), files("docs/*.md"), files("src/cli/console/help.md")]
        .concat()
        .into_iter()
        .map(|page| (examples(&page), page));
    for (script, path) in files("samples/**/*.sql").into_iter().map(|sample| (read(&sample), sample)).chain(pages) {
        let shop = script.contains("shop_url").then(|| JsonServer::start(&read(&files("samples/shop.json")[0])));
        let (status, _, errors) = call(
            TempDir::new().unwrap().path(),
            &["-D", &format!("shop_url={}", shop.as_ref().map_or("", |shop| &shop.url))],
            &script,
        );
        assert!(status == 0 && !errors.contains("failed"), "{}: {errors}", path.display());
    }
}
