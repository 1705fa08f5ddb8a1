//! Builds a `sync` statement from its parse tree.

use super::ast::{
    Action, Assignment, Clauses, FollowUp, Ids, Limit, OnMatch, OnRepeat, Once, Path, Resolve, Sync, TaskMode, Timing,
    Track,
};
use super::parser::{Node, Rule, table};
use crate::model::{Operation, Result, failure};

pub(super) fn sync(node: &Node) -> Result<Sync> {
    let mut tables = node.all(Rule::table).map(|node| table(&node)).collect::<Result<Vec<_>>>()?;
    if !node.has(Rule::FROM) {
        tables.reverse();
    }
    let (target, source) = (tables.remove(0), tables.remove(0));
    let mut sync = Sync {
        sql: node.sql(),
        explain: node.has(Rule::EXPLAIN),
        compare: node.has(Rule::COMPARE),
        both_ways: node.has(Rule::AND),
        source,
        target,
        except: columns(node.find(Rule::except)),
        actions: Default::default(),
        clauses: Clauses::default(),
        written: Vec::new(),
    };
    for child in node.children() {
        if child.rule() == Rule::action {
            let operation =
                [Rule::INSERT, Rule::UPDATE, Rule::DELETE].iter().position(|word| child.has(*word)).unwrap_or(0);
            if sync.actions[operation].replace(action(&child)?).is_some() {
                return Err(failure!("the action {} is given twice", Operation::ALL[operation]).at(&child.span()));
            }
        } else if let Some(words) = clause(&child, &mut sync.clauses)? {
            if sync.clause(words).is_some() {
                return Err(failure!("the clause \"{words}\" is given twice").at(&child.span()));
            }
            sync.written.push((words, child.sql()));
        }
    }
    if !node.has(Rule::WITH) {
        let clauses = &sync.clauses;
        let may_delete = match () {
            () if clauses.has_partial_source() => clauses.deleted_when.is_some(),
            () => clauses.name.is_some() || !(sync.both_ways || clauses.match_by.is_some()),
        };
        let deletes = sync.compare && may_delete;
        sync.actions = [true, true, deletes].map(|is_action| is_action.then(Action::default));
    }
    Ok(sync)
}

fn columns(node: Option<Node>) -> Vec<Path> {
    node.into_iter().flat_map(|node| node.get(Rule::columns).all(Rule::path)).map(|path| path.path()).collect()
}

fn assignments(node: &Node) -> Vec<Assignment> {
    let assignment =
        |node: Node| Assignment { name: node.get(Rule::path).path(), value: node.get(Rule::expression).sql() };
    node.get(Rule::assignments).all(Rule::assignment).map(assignment).collect()
}

fn action(node: &Node) -> Result<Action> {
    let logic = |node: Node| {
        let timing = if node.has(Rule::BEFORE) {
            Timing::Before
        } else if node.has(Rule::AFTER) {
            Timing::After
        } else {
            Timing::Instead
        };
        Ok((timing, node.get(Rule::block).block()?))
    };
    Ok(Action {
        span: node.children().next().unwrap_or(node.clone()).span(),
        all_except: columns(node.find(Rule::all_except)),
        ignore_changes: columns(node.find(Rule::ignore_changes)),
        set: node.find(Rule::set).as_ref().map_or(Vec::new(), assignments),
        when: node.find(Rule::when).and_then(|when| when.text_of(Rule::expression)),
        logic: node.all(Rule::logic).map(logic).collect::<Result<_>>()?,
        limit: node.find(Rule::limit).map(|limit| Limit {
            is_error: limit.has(Rule::ERROR),
            count: limit.get(Rule::count).sql(),
            is_percent: limit.has(Rule::PERCENT),
            span: limit.span(),
        }),
    })
}

/// The first of `choices` whose keyword the node has, or else `otherwise`.
pub(super) fn choose<T>(node: &Node, choices: impl IntoIterator<Item = (Rule, T)>, otherwise: T) -> T {
    choices.into_iter().find(|(word, _)| node.has(*word)).map_or(otherwise, |(_, choice)| choice)
}

fn on_match(node: &Node) -> Option<OnMatch> {
    let choices = [
        (Rule::INSERT, OnMatch::Insert),
        (Rule::SKIP, OnMatch::Skip),
        (Rule::ERROR, OnMatch::Error),
        (Rule::ALL, OnMatch::UpdateAll),
    ];
    Some(choose(node, choices, OnMatch::UpdateFirst))
}

/// Notes a clause, and returns the words that name it. None if the node is no clause.
fn clause(node: &Node, clauses: &mut Clauses) -> Result<Option<&'static str>> {
    let (expression, name, count) =
        (node.text_of(Rule::expression), node.text_of(Rule::name), node.text_of(Rule::count));
    let column = node.find(Rule::path).map(|path| path.path());
    macro_rules! note {
        ($words:literal, $($field:ident = $value:expr),+) => {{
            $(clauses.$field = $value;)+
            $words
        }};
    }
    Ok(Some(match node.rule() {
        Rule::identified_by => note!("identified by", key = columns(Some(node.clone()))),
        Rule::ignore_nulls => note!(
            "ignore nulls",
            ignore_null_keys = !node.has(Rule::VALUES),
            ignore_null_values = !node.has(Rule::IDENTIFIED)
        ),
        Rule::allow_empty_source => note!("allow empty source", allow_empty_source = true),
        Rule::allow_cascade => note!("allow cascade", allow_cascade = true),
        Rule::add_columns => note!("add columns", add_columns = true),
        Rule::continue_on => note!("continue on", allowed_errors = count),
        Rule::map => note!("map", map = assignments(node)),
        Rule::filter => note!("where", filter = expression),
        Rule::within => note!("within", within = assignments(node)),
        Rule::deleted_when => note!("deleted when", deleted_when = expression),
        Rule::resolve_by => note!(
            "resolve by",
            resolve = Some(match column {
                Some(column) => Resolve::Column { column, prefers_maximum: node.has(Rule::MAXIMUM) },
                None => choose(node, [(Rule::LEFT, Resolve::Left)], Resolve::Right),
            })
        ),
        Rule::match_by => note!("match by", match_by = Some(node.get(Rule::dollars).sql().between_dollars())),
        Rule::on_no_match => note!("on no match", on_no_match = on_match(node)),
        Rule::on_one_match => note!("on one match", on_one_match = on_match(node)),
        Rule::on_many_matches => note!("on many matches", on_many_matches = on_match(node)),
        Rule::named => note!("named", name = name),
        Rule::track if node.has(Rule::CHANGES) => note!("track", track_changes = Some(node.has(Rule::TRIGGERS))),
        Rule::track => note!(
            "track",
            track = Some(match column {
                Some(column) if node.has(Rule::DATETIME) => Track::Datetime { column, lookback: expression },
                column => Track::Version(column),
            })
        ),
        Rule::keep_undo => note!("keep undo", keep_undo = Some(count)),
        Rule::ids => note!("ids", ids = Some(choose(node, [(Rule::KEEP, Ids::Keep)], Ids::Generate))),
        Rule::for_each => note!("for each record of", for_each = name),
        Rule::parallel => note!("parallel", parallel = count),
        Rule::once => {
            let rules = [
                (Rule::PROCESS, OnRepeat::WarnAndProcess),
                (Rule::WARN, OnRepeat::WarnAndSkip),
                (Rule::ERROR, OnRepeat::Error),
            ];
            let once = Once { partner: node.text_of(Rule::text), on_repeat: choose(node, rules, OnRepeat::Skip) };
            note!("once", once = Some(once))
        }
        Rule::task => {
            let modes =
                [(Rule::NONE, TaskMode::None), (Rule::DATABASE, TaskMode::Database), (Rule::BULK, TaskMode::Bulk)];
            let mode = choose(node, modes, TaskMode::Synchronous);
            note!("task", task = name.map(|name| FollowUp { name, mode, size: count }))
        }
        Rule::apply_to => note!("apply to", apply_to = Some(table(&node.get(Rule::table))?)),
        Rule::as_sql => note!("as sql", as_sql = true),
        _ => return Ok(None),
    }))
}
