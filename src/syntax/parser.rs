//! Tells the dialect's statements from plain SQL, and parses them.

use pest::Parser;
use pest::iterators::Pair;

use super::ast::{Assignment, Attach, Block, CreateJob, Path, Statement, TableKind, TableRef, When};
use super::expected::{first_words, syntax_error};
use super::lexer::{Kind, Lexer, Sql, Tokens, unquote};
use super::split::{MAX_BYTES, split_body};
use super::sync_parser::{choose, sync};
use crate::model::{Result, Span, bail, failure};

/// How deep brackets, `case` and blocks may nest.
const MAX_DEPTH: usize = 100;
/// How many tables and columns one of the dialect's own statements may name.
const MAX_NAMES: usize = 10_000;
pub(super) const OWN_WORDS: &str =
    "sync synchronize compare attach detach use describe define local undefine begin commit rollback undo run";
pub(super) const SQL_WORDS: &str = "select with from values table pivot unpivot summarize insert update delete merge replace create drop \
    alter truncate copy set reset show explain pragma call analyze vacuum checkpoint force comment grant revoke reindex rename refresh";

#[derive(pest_derive::Parser)]
#[grammar = "../grammar/sync.pest"]
pub(super) struct Grammar;

/// A parsed rule, with its text taken from the statement, where the comments still are.
#[derive(Clone)]
pub(super) struct Node<'a> {
    pair: Pair<'a, Rule>,
    source: &'a Sql,
}

impl<'a> Node<'a> {
    pub fn rule(&self) -> Rule {
        self.pair.as_rule()
    }

    pub fn sql(&self) -> Sql {
        let start = self.pair.as_span().start();
        self.source.part(start..start + self.pair.as_str().trim_end().len())
    }

    pub fn span(&self) -> Span {
        self.sql().span
    }

    pub fn children(&self) -> impl Iterator<Item = Node<'a>> + use<'a> {
        let source = self.source;
        self.pair.clone().into_inner().map(move |pair| Node { pair, source })
    }

    pub fn all(&self, rule: Rule) -> impl Iterator<Item = Node<'a>> + use<'a> {
        self.children().filter(move |child| child.rule() == rule)
    }

    pub fn find(&self, rule: Rule) -> Option<Self> {
        self.all(rule).next()
    }

    pub fn has(&self, rule: Rule) -> bool {
        self.find(rule).is_some()
    }

    /// A child that the grammar demands.
    pub fn get(&self, rule: Rule) -> Self {
        self.find(rule).unwrap_or_else(|| unreachable!("the grammar puts {rule:?} in {:?}", self.rule()))
    }

    pub fn text_of(&self, rule: Rule) -> Option<Sql> {
        self.find(rule).map(|child| child.sql())
    }

    pub fn path(&self) -> Path {
        Path { parts: self.all(Rule::name).map(|name| name.sql()).collect(), span: self.span() }
    }

    fn options(&self) -> Vec<Assignment> {
        let option = |option: Node| {
            let name = option.get(Rule::bare).sql();
            Assignment {
                name: Path { span: name.span.clone(), parts: vec![name] },
                value: option.get(Rule::expression).sql(),
            }
        };
        self.all(Rule::options).flat_map(|options| options.all(Rule::option)).map(option).collect()
    }

    pub fn block(&self) -> Result<Block> {
        parse_block(self.get(Rule::body).sql())
    }

    /// What follows `as`: a block, or one statement.
    fn body(&self) -> Result<Block> {
        self.find(Rule::block).map_or_else(|| parse_block(self.get(Rule::rest).sql()), |block| block.block())
    }
}

/// Statements separated by `;`.
pub fn parse_block(sql: Sql) -> Result<Block> {
    let statements =
        split_body(&sql.text).into_iter().map(|(start, text)| match parse(&sql.part(start..start + text.len()))? {
            Statement::Begin | Statement::Commit | Statement::Rollback => {
                Err(failure!("a block cannot begin or end a transaction").at(&sql.part(start..start + text.len()).span))
            }
            statement => Ok(statement),
        });
    Ok(Block { statements: statements.collect::<Result<_>>()?, sql })
}

pub fn parse(sql: &Sql) -> Result<Statement> {
    if sql.text.len() > MAX_BYTES {
        bail!("a statement is longer than {} MB", MAX_BYTES >> 20);
    }
    let tokens = sql.tokens();
    check_shape(&tokens)?;
    let subject = if tokens.is(1, "or") { 3 } else { 1 };
    let is_own = tokens.is(0, OWN_WORDS)
        || (tokens.is(0, "explain") && tokens.is(1, "sync synchronize compare"))
        || (tokens.is(0, "show") && tokens.is(1, "connections defines tables"))
        || (tokens.is(0, "reset") && tokens.is(1, "sync"))
        || (tokens.is(0, "create drop") && tokens.is(subject, "task"))
        || (tokens.is(0, "create drop alter") && tokens.is(subject, "job"))
        || tokens.is(0, "execute");
    if is_own {
        return with_grammar(Rule::statement, sql, statement);
    }
    if tokens.is(0, SQL_WORDS) || tokens.is_symbol(0, '(') {
        return Ok(Statement::Plain(sql.clone()));
    }
    let error =
        failure!("syntax error: no statement starts with \"{}\"", tokens.text(0).chars().take(40).collect::<String>());
    let is_command = tokens.is(0, "help") || tokens.is_symbol(0, '.') || tokens.is_symbol(0, '\\');
    let error =
        if is_command { error.with_hint("help and the short commands work only in the console") } else { error };
    Err(error.suggesting(tokens.text(0), first_words()).at(&tokens.part(0..1).span))
}

pub fn parse_table(sql: &Sql) -> Result<TableRef> {
    with_grammar(Rule::lone_table, sql, table)
}

/// Refuses what is cut off, and what would take the parsers too deep.
pub(super) fn check_shape(tokens: &Tokens) -> Result<()> {
    // A task or job without a block goes on to the end of its statement.
    let (mut depth, mut definitions) = (0usize, 0);
    for i in 0..tokens.len() {
        match tokens.kind(i) {
            Some(Kind::Unclosed) => {
                let start = tokens.part(i..i + 1).span.start;
                let what = if tokens.text(i).starts_with('/') { "comment" } else { "quote" };
                return Err(failure!("syntax error: this {what} is never closed").at(&(start..start + 1)));
            }
            Some(Kind::Symbol('(' | '[' | '{')) => depth += 1,
            Some(Kind::Symbol(')' | ']' | '}')) => depth = depth.saturating_sub(1),
            _ if tokens.is(i, "case")
                || (tokens.is(i, "begin") && tokens.is(i.wrapping_sub(1), "before after instead as")) =>
            {
                depth += 1
            }
            Some(Kind::Symbol(';')) => definitions = 0,
            _ if tokens.is(i, "task job") && tokens.is(i.wrapping_sub(1), "create replace") => definitions += 1,
            _ if tokens.is(i, "end") => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth + definitions > MAX_DEPTH {
            return Err(
                failure!("the statement nests more than {MAX_DEPTH} levels deep").at(&tokens.part(i..i + 1).span)
            );
        }
    }
    Ok(())
}

pub(super) fn without_comments(text: &str) -> String {
    let mut blanked = text.to_owned();
    for comment in Lexer::new(text, 0).filter(|token| token.kind == Kind::Comment) {
        blanked.replace_range(comment.span.clone(), &" ".repeat(comment.span.len()));
    }
    blanked
}

fn with_grammar<T>(rule: Rule, sql: &Sql, build: fn(&Node) -> Result<T>) -> Result<T> {
    let blanked = without_comments(&sql.text);
    let pairs = Grammar::parse(rule, &blanked).map_err(|error| syntax_error(sql, &error))?;
    if pairs.clone().flatten().filter(|pair| pair.as_rule() == Rule::name).nth(MAX_NAMES).is_some() {
        bail!("the statement names more than {MAX_NAMES} tables and columns");
    }
    let first =
        pairs.flat_map(Pair::into_inner).next().ok_or_else(|| failure!("syntax error: there is no statement"))?;
    build(&Node { pair: first, source: sql })
}

fn statement(node: &Node) -> Result<Statement> {
    let name = || node.get(Rule::name).sql();
    Ok(match node.rule() {
        Rule::sync => Statement::Sync(Box::new(sync(node)?)),
        Rule::attach => Statement::Attach(Box::new(Attach {
            address: node.get(Rule::text).sql(),
            alias: name(),
            options: node.options(),
            sql: node.sql(),
        })),
        Rule::detach => Statement::Detach(name()),
        Rule::use_connection => Statement::Use(name()),
        Rule::show if node.has(Rule::CONNECTIONS) => Statement::ShowConnections,
        Rule::show if node.has(Rule::DEFINES) => Statement::ShowDefines,
        Rule::show => Statement::ShowTables(node.find(Rule::path).map(|path| path.path())),
        Rule::describe => Statement::Describe(match node.text_of(Rule::rest) {
            Some(sql) => TableRef { kind: TableKind::Query(sql.clone()), sql },
            None => table(&node.get(Rule::table))?,
        }),
        Rule::define => {
            let mut value = node.children().last().unwrap_or(node.clone()).sql();
            // In `local define NAME "text"`, the double quotes hold text.
            if node.has(Rule::quoted) {
                value.text = format!("'{}'", unquote(&value.text).replace('\'', "''"));
            }
            Statement::Define { name: node.get(Rule::bare).sql().text, value }
        }
        Rule::undefine => Statement::Undefine(node.get(Rule::bare).sql()),
        Rule::transaction if node.has(Rule::BEGIN) => Statement::Begin,
        Rule::transaction if node.has(Rule::COMMIT) => Statement::Commit,
        Rule::transaction => Statement::Rollback,
        Rule::execute => {
            Statement::Execute { sql: node.get(Rule::dollars).sql().between_dollars(), connection: name() }
        }
        Rule::remembering if node.has(Rule::RESET) => {
            Statement::Reset { name: name(), everything: node.has(Rule::ALL) }
        }
        Rule::remembering => Statement::Undo { name: name(), is_forced: node.has(Rule::FORCE) },
        Rule::tasks if node.has(Rule::CREATE) => {
            Statement::CreateTask { name: name(), replaces: node.has(Rule::REPLACE), body: node.body()? }
        }
        Rule::tasks if node.has(Rule::DROP_) => Statement::DropTask(name()),
        Rule::tasks if node.has(Rule::TASKS) => Statement::RunTasks,
        Rule::tasks => Statement::RunTask { name: name(), table: table(&node.get(Rule::table))? },
        Rule::create_job => Statement::CreateJob(Box::new(job(node)?)),
        Rule::jobs if node.has(Rule::ALTER) => Statement::EnableJob { name: name(), enabled: node.has(Rule::ENABLE) },
        Rule::jobs if node.has(Rule::RUN) => Statement::RunJob(name()),
        Rule::jobs => Statement::DropJob(name()),
        other => unreachable!("{other:?} is no statement"),
    })
}

fn job(node: &Node) -> Result<CreateJob> {
    for rule in [Rule::description, Rule::schedule, Rule::on_worker, Rule::on_error, Rule::notify] {
        if let Some(again) = node.all(rule).nth(1) {
            return Err(failure!("a job has only one clause of this kind").at(&again.span()));
        }
    }
    let text = |rule| node.find(rule).and_then(|clause| clause.text_of(Rule::text));
    let when = |clause: Node| match clause.text_of(Rule::count) {
        Some(number) => When::Every {
            number,
            seconds: choose(&clause, [(Rule::MINUTES, 60), (Rule::HOURS, 3600), (Rule::DAYS, 86_400)], 1),
        },
        None => When::Cron {
            pattern: clause.get(Rule::text).sql(),
            zone: clause.all(Rule::text).nth(1).map(|zone| zone.sql()),
        },
    };
    let rules = [(Rule::RETRY, "retry once"), (Rule::STOP, "stop")];
    Ok(CreateJob {
        name: node.get(Rule::name).sql(),
        replaces: node.has(Rule::REPLACE),
        description: text(Rule::description),
        when: node.find(Rule::schedule).map(when),
        worker: text(Rule::on_worker),
        on_error: node.find(Rule::on_error).map_or("ignore", |clause| choose(&clause, rules, "ignore")),
        notify: text(Rule::notify),
        body: node.body()?,
    })
}

pub(super) fn table(node: &Node) -> Result<TableRef> {
    let inner = node.children().next().unwrap_or(node.clone());
    let (sql, mut names) = (inner.sql(), inner.all(Rule::name).map(|name| name.sql()));
    let kind = match inner.rule() {
        Rule::native => TableKind::Native {
            connection: inner.get(Rule::name).sql(),
            query: inner.get(Rule::dollars).sql().between_dollars(),
        },
        Rule::all_tables => TableKind::All {
            schema: (!sql.text.starts_with('*')).then(|| names.next()).flatten(),
            connection: names.next(),
        },
        Rule::stored => {
            TableKind::Stored { path: inner.get(Rule::path).path(), connection: names.next(), options: inner.options() }
        }
        Rule::file => TableKind::File { name: inner.get(Rule::text).sql(), options: inner.options() },
        _ => {
            let inside = sql.part(1..sql.text.len() - 1);
            match inside.tokens().is(0, "compare").then(|| parse(&inside)).transpose()? {
                Some(Statement::Sync(compare)) => TableKind::Compare(compare),
                _ => TableKind::Query(inside),
            }
        }
    };
    Ok(TableRef { kind, sql })
}
