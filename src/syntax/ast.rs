//! Statements as they were written. Names, texts and expressions are [`Sql`]: their placeholders are looked up
//! each time the statement runs.

use super::Sql;
use crate::model::{Operation, Span};

#[derive(Clone, Debug)]
pub enum Statement {
    Sync(Box<Sync>),
    Attach(Box<Attach>),
    Detach(Sql),
    Use(Sql),
    ShowConnections,
    ShowDefines,
    ShowTables(Option<Path>),
    Describe(TableRef),
    Define { name: String, value: Sql },
    Undefine(Sql),
    Begin,
    Commit,
    Rollback,
    Execute { sql: Sql, connection: Sql },
    Reset { name: Sql, everything: bool },
    Undo { name: Sql, is_forced: bool },
    CreateTask { name: Sql, replaces: bool, body: Block },
    DropTask(Sql),
    RunTasks,
    RunTask { name: Sql, table: TableRef },
    CreateJob(Box<CreateJob>),
    EnableJob { name: Sql, enabled: bool },
    RunJob(Sql),
    DropJob(Sql),
    Plain(Sql),
}

#[derive(Clone, Debug)]
pub struct CreateJob {
    pub name: Sql,
    pub replaces: bool,
    pub description: Option<Sql>,
    pub when: Option<When>,
    pub worker: Option<Sql>,
    /// The rule's own words.
    pub on_error: &'static str,
    pub notify: Option<Sql>,
    pub body: Block,
}

#[derive(Clone, Debug)]
pub enum When {
    Cron {
        pattern: Sql,
        zone: Option<Sql>,
    },
    /// `seconds` is the length of the unit.
    Every {
        number: Sql,
        seconds: usize,
    },
}

#[derive(Clone, Debug)]
pub struct Attach {
    pub address: Sql,
    pub alias: Sql,
    pub options: Vec<Assignment>,
    pub sql: Sql,
}

/// Names joined by dots.
#[derive(Clone, Debug)]
pub struct Path {
    pub parts: Vec<Sql>,
    pub span: Span,
}

impl Path {
    /// A name that the user did not write.
    pub fn of(name: &str) -> Self {
        let text = super::without_placeholders(&format!("\"{}\"", name.replace('"', "\"\"")));
        Self { parts: vec![Sql { text, span: 0..0 }], span: 0..0 }
    }

    pub fn last(&self) -> &Sql {
        &self.parts[self.parts.len() - 1]
    }
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: Path,
    pub value: Sql,
}

#[derive(Clone, Debug)]
pub struct TableRef {
    pub kind: TableKind,
    pub sql: Sql,
}

#[derive(Clone, Debug)]
pub enum TableKind {
    Stored { path: Path, connection: Option<Sql>, options: Vec<Assignment> },
    All { schema: Option<Sql>, connection: Option<Sql> },
    File { name: Sql, options: Vec<Assignment> },
    Query(Sql),
    Native { connection: Sql, query: Sql },
    Compare(Box<Sync>),
}

#[derive(Clone, Debug)]
pub struct Sync {
    pub sql: Sql,
    pub explain: bool,
    pub compare: bool,
    pub both_ways: bool,
    /// In a sync both ways, the left table.
    pub source: TableRef,
    pub target: TableRef,
    pub except: Vec<Path>,
    /// By [`Operation`].
    pub actions: [Option<Action>; 3],
    pub clauses: Clauses,
    /// The words that start each clause, and all of it.
    pub written: Vec<(&'static str, Sql)>,
}

impl Sync {
    pub fn action(&self, operation: Operation) -> Option<&Action> {
        self.actions[operation as usize].as_ref()
    }

    pub fn has(&self, operation: Operation) -> bool {
        self.action(operation).is_some()
    }

    /// Without what only a source row could be needed for.
    pub fn for_no_rows(mut self) -> Self {
        self.actions[..2]
            .iter_mut()
            .flatten()
            .for_each(|action| *action = Action { span: action.span.clone(), ..Action::default() });
        let clauses = &mut self.clauses;
        (clauses.map, clauses.filter, clauses.resolve, clauses.add_columns) = Default::default();
        clauses.deleted_when.iter_mut().for_each(|condition| condition.text = "false".into());
        self
    }

    /// Where the clause that starts with these words stands, if it does.
    pub fn clause(&self, words: &str) -> Option<&Span> {
        self.written.iter().find(|(own, _)| *own == words).map(|(_, clause)| &clause.span)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Action {
    pub span: Span,
    pub all_except: Vec<Path>,
    pub ignore_changes: Vec<Path>,
    pub set: Vec<Assignment>,
    pub when: Option<Sql>,
    pub logic: Vec<(Timing, Block)>,
    pub limit: Option<Limit>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Before,
    Instead,
    After,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub sql: Sql,
    pub statements: Vec<Statement>,
}

#[derive(Clone, Debug)]
pub struct Limit {
    /// `error after`, as against `exit after`.
    pub is_error: bool,
    pub count: Sql,
    pub is_percent: bool,
    pub span: Span,
}

#[derive(Clone, Debug, Default)]
pub struct Clauses {
    pub key: Vec<Path>,
    pub ignore_null_keys: bool,
    pub ignore_null_values: bool,
    pub allow_empty_source: bool,
    pub allow_cascade: bool,
    pub add_columns: bool,
    pub allowed_errors: Option<Sql>,
    pub map: Vec<Assignment>,
    pub filter: Option<Sql>,
    pub within: Vec<Assignment>,
    pub deleted_when: Option<Sql>,
    pub resolve: Option<Resolve>,
    pub match_by: Option<Sql>,
    pub on_no_match: Option<OnMatch>,
    pub on_one_match: Option<OnMatch>,
    pub on_many_matches: Option<OnMatch>,
    pub name: Option<Sql>,
    pub track: Option<Track>,
    /// With whether it is `using triggers`.
    pub track_changes: Option<bool>,
    pub ids: Option<Ids>,
    pub for_each: Option<Sql>,
    pub parallel: Option<Sql>,
    pub apply_to: Option<TableRef>,
    pub once: Option<Once>,
    pub task: Option<FollowUp>,
    /// With the number of runs, if that is given.
    pub keep_undo: Option<Option<Sql>>,
    pub as_sql: bool,
}

impl Clauses {
    /// Whether the source may lack rows that still exist.
    pub fn has_partial_source(&self) -> bool {
        self.track.is_some() || self.for_each.is_some()
    }

    /// Whether the target's rows are found by their own primary key, and not by the source's.
    pub fn has_partners(&self) -> bool {
        self.match_by.is_some() || self.ids == Some(Ids::Generate)
    }

    /// Whether the changed rows are kept, whole, as they were and as they are.
    pub fn keeps_images(&self) -> bool {
        self.keep_undo.is_some() || self.task.as_ref().is_some_and(|task| task.mode != TaskMode::None)
    }
}

#[derive(Clone, Debug)]
pub enum Track {
    Datetime {
        column: Path,
        lookback: Option<Sql>,
    },
    /// Without a column, the connection's `version` query gives the mark.
    Version(Option<Path>),
}

impl Track {
    pub fn column(&self) -> Option<&Path> {
        match self {
            Self::Datetime { column, .. } => Some(column),
            Self::Version(column) => column.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ids {
    Keep,
    Generate,
}

#[derive(Clone, Debug)]
pub struct Once {
    pub partner: Option<Sql>,
    pub on_repeat: OnRepeat,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnRepeat {
    Skip,
    WarnAndSkip,
    WarnAndProcess,
    Error,
}

#[derive(Clone, Debug)]
pub struct FollowUp {
    pub name: Sql,
    pub mode: TaskMode,
    pub size: Option<Sql>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskMode {
    None,
    Database,
    Synchronous,
    Bulk,
}

impl TaskMode {
    pub fn name(self) -> &'static str {
        ["none", "database", "synchronous", "bulk"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub enum Resolve {
    Column { column: Path, prefers_maximum: bool },
    Left,
    Right,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnMatch {
    Insert,
    UpdateFirst,
    UpdateAll,
    Skip,
    Error,
}
