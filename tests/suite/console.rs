//! The console in a real terminal, which tmux provides.

use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::command::{BINARY, command};

const SETUP: &str = "attach 'crm.db' as crm; create table customers@crm (id integer primary key, city text);
    insert into customers@crm values (1, 'Oslo'), (2, 'NULL'), (30, null);";

struct Terminal(TempDir);

impl Terminal {
    /// 80 columns and 24 lines, with `customers@crm` at hand.
    fn new(variables: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        std::fs::write(terminal.0.path().join("setup.sql"), SETUP).unwrap();
        let console = format!(
            "env -u NO_COLOR -u PAGER -u LESS TERM=xterm LC_ALL=C.UTF-8 {variables} '{BINARY}'; echo ended $?; read _"
        );
        terminal.tmux(&["-u", "new-session", "-d", "-x", "80", "-y", "24", &console]);
        terminal.shows("syncql>");
        terminal.enter(".read setup.sql");
        terminal.enter(".tables");
        terminal.shows("customers");
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let arguments = [&["-S", "socket", "-f", "/dev/null"], arguments].concat();
        let output = command("tmux", self.0.path(), &arguments).output().expect("`make test` installs tmux");
        String::from_utf8(output.stdout).unwrap()
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// tmux would take a last `;` for its own.
    fn enter(&self, line: &str) {
        self.press(&["C-l"]);
        self.press(&["-l", &format!("{line} ")]);
        self.press(&["Enter"]);
    }

    /// Waits for the text, and returns the screen with its colours.
    #[track_caller]
    fn shows(&self, text: &str) -> String {
        let deadline = Instant::now() + Duration::from_secs(60);
        while let screen = self.tmux(&["capture-pane", "-p"])
            && !screen.contains(text)
        {
            assert!(Instant::now() < deadline, "no {text:?} in:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
        self.tmux(&["capture-pane", "-p", "-e"])
    }

    #[track_caller]
    fn answers(&self, line: &str, text: &str) -> String {
        self.enter(line);
        self.shows(text)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

const COMPARE: &str = "compare (from (values (1, 'Bergen'), (4, 'Rome')) t (id, city)) to customers@crm;";

#[test]
fn completion_history_and_short_commands() {
    let terminal = Terminal::new("");
    terminal.press(&["sel", "Tab", " * from cus", "Tab", " order by ci", "Tab"]);
    terminal.shows("select * from customers@crm order by city");
    terminal.press(&["Enter", "; ", "Enter"]);
    terminal.shows("│  1 ┆ Oslo   │");
    terminal.shows("│  2 ┆ 'NULL' │");
    terminal.shows("│ 30 ┆ NULL   │");
    terminal.answers("\\d customers@crm", "nullable");
    terminal.answers(".tabels", "did you mean \".tables\"");
    terminal.enter(".mode json");
    terminal.press(&["C-r", "order by", "Enter"]);
    terminal.shows("{\"id\":1,\"city\":\"Oslo\"}");
    terminal.answers("help undo", "undo sync fix");
    terminal.answers("attach 'postgres://app:hunter2@127.0.0.1/d' as p; begin;", "syncql*>");
    terminal.answers(".quit", "ended 0");
    let history = std::fs::read_to_string(terminal.0.path().join(".local/share/syncql/history")).unwrap();
    assert!(history.contains("order by city\\n;") && !history.contains("hunter2"), "{history}");
}

#[test]
fn colours_unless_they_are_unwanted() {
    let screen = Terminal::new("").answers(COMPARE, "Oslo → Bergen");
    let colour_of = |word: &str| screen.split(word).next().unwrap().rsplit('\u{1b}').next().unwrap().trim_end();
    let colours = ["compare", "update", "delete", "insert"].map(colour_of);
    assert!(colours.iter().all(|colour| colour.starts_with("[3") && colour.ends_with('m')), "{colours:?}");
    assert!((1..4).all(|i| !colours[..i].contains(&colours[i])), "{colours:?}");

    let plain = Terminal::new("NO_COLOR=1");
    assert!(!plain.answers(&format!("{COMPARE} selct;"), "did you mean").contains('\u{1b}'));
}

#[test]
fn results_fit_and_cannot_command_the_terminal() {
    let terminal = Terminal::new("NO_COLOR=1");
    terminal.answers("sync customers@crm to copy;", "│ unchanged ┆");
    terminal.answers("select 1 as n, repeat('word ', 40) as words;", "│ 1 ┆ word word");
    for mode in ["table", "csv", "markdown"] {
        terminal.enter(&format!(".mode {mode}"));
        let screen =
            terminal.answers(&format!("select chr(27) || '[31m' || upper('{mode}') as t;"), &mode.to_uppercase());
        assert!(screen.contains("\\u{1b}") && !screen.contains('\u{1b}'), "{screen}");
    }
}

#[test]
fn a_long_result_is_paged_and_leaving_the_pager_is_no_error() {
    let terminal = Terminal::new("");
    terminal.answers("from range(1000000000000);", "│    10 │");
    terminal.press(&["Space"]);
    terminal.shows("│    30 │");
    terminal.press(&["q"]);
    assert!(!terminal.shows("syncql>\n").contains("error"));
    terminal.answers("begin; delete from customers@crm; from range(100000);", "│    10 │");
    terminal.press(&["q"]);
    terminal.shows("syncql*>");
    terminal.answers("commit; select count(*) + 700 as n from customers@crm;", "│ 700 │");
}

#[test]
fn long_work_shows_its_progress_and_can_be_cancelled() {
    let terminal = Terminal::new("");
    terminal.enter("create table large as select range as id from range(30000000);");
    terminal.answers("sync large to customers@crm;", " left");
    terminal.shows("comparing customers@crm");
    terminal.shows("/s");
    terminal.press(&["C-c"]);
    terminal.shows("error: interrupted");
    terminal.answers("select count(*) + 700 as n from customers@crm;", "│ 703 │");
}
