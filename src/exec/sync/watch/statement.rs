//! Whether a statement gives the same for the same rows, and whether it is the same as last time.

use crate::backend::Scan;
use crate::exec::Context;
use crate::exec::catalog::Located;
use crate::exec::sync::leg::Leg;
use crate::model::Batch;
use crate::plan::{Pairing, Uniqueness};
use crate::state::Watch;
use crate::syntax::ast::{OnMatch, Sync};
use crate::syntax::{Scope, Sql};

const CHANGING_WORDS: &str =
    "select sysdate sysdateutc current_date current_time current_timestamp localtime localtimestamp";
const CHANGING_FUNCTIONS: &str = "now today age ago get_current_time get_current_timestamp transaction_timestamp current_localtime \
    current_localtimestamp random uuid uuidv4 uuidv7 gen_random_uuid nextval currval getvariable getenv current_setting version target_id";

fn may_change(expression: &Sql) -> bool {
    let tokens = expression.tokens();
    (0..tokens.len()).any(|i| {
        let is_call = tokens.is_symbol(i + 1, '(')
            && tokens
                .name(i)
                .is_some_and(|name| CHANGING_FUNCTIONS.split(' ').any(|own| own.eq_ignore_ascii_case(&name)));
        is_call || tokens.is(i, CHANGING_WORDS) || (tokens.is_symbol(i, '(') && tokens.is(i + 1, "from with table"))
    })
}

/// Why no run of this statement can be narrowed, if that is so.
pub(super) fn obstacle(cx: &Context, sync: &Sync) -> Option<&'static str> {
    let clauses = &sync.clauses;
    let conditions = sync
        .actions
        .iter()
        .flatten()
        .flat_map(|action| &action.when)
        .chain(&clauses.filter)
        .chain(&clauses.deleted_when);
    let expressions: Vec<_> =
        clauses.map.iter().chain(&clauses.within).map(|assignment| &assignment.value).chain(conditions).collect();
    match () {
        () if cx.transaction.is_some() || cx.running.len() > 1 => Some("it runs inside a transaction or another sync"),
        () if expressions.iter().any(|expression| may_change(expression)) => {
            Some("an expression depends on the time, on chance or on other tables")
        }
        () if !expressions.is_empty() && !cx.catalog.memory().is_shareable() => {
            Some("an expression may depend on this session's macros or settings")
        }
        () if clauses.has_partners() || clauses.for_each.is_some() => Some("its rows are not paired by a key"),
        () if clauses.resolve.is_some()
            || clauses.on_many_matches.is_some()
            || clauses.on_one_match == Some(OnMatch::Error) =>
        {
            Some("its rules have to see all rows")
        }
        () => None,
    }
}

/// Why a leg's keys cannot be looked up one by one on both sides, if that is so.
pub(super) fn obstacle_in(leg: &Leg, source_is_file: bool) -> Option<&'static str> {
    let plan = &leg.plan;
    let can_probe = |table, columns: &[usize]| Scan::new(table, []).probing(columns, Batch::default()).keys.is_some();
    let is_unique = plan.target_uniqueness != Uniqueness::Unknown
        && (source_is_file || plan.source_uniqueness != Uniqueness::Unknown);
    let may_lack_key = plan.target_uniqueness != Uniqueness::Proven && plan.statement.clauses.ignore_null_keys;
    match () {
        () if leg.target.is_file() => None,
        () if plan.pairing != Pairing::Key || !is_unique || may_lack_key => {
            Some("the key has to be unique on both sides, and neither mapped nor of another kind")
        }
        () if !can_probe(&plan.target, &plan.identity)
            || !(source_is_file || can_probe(&leg.source.table, &plan.source_key(leg.source.table.fields.len()))) =>
        {
            Some("rows cannot be looked up by a key of this type")
        }
        () => None,
    }
}

/// Layout and comments do not count, nor whether it is a `sync`, a `compare` or explained.
pub(super) fn print(cx: &Context, sync: &Sync, source: &Located) -> i64 {
    let tokens = sync.sql.tokens();
    let words: Vec<_> = (usize::from(sync.explain) + 1..tokens.len()).map(|i| tokens.text(i)).collect();
    let value = |name: &String| cx.value(name).ok().map(|value| format!("{:?}", value.get()));
    let values: Vec<_> = sync.sql.placeholders().iter().map(value).collect();
    let actions = sync.actions.each_ref().map(Option::is_some);
    Watch::hash(&(
        env!("CARGO_PKG_VERSION"),
        words,
        values,
        actions,
        source.database().driver.location(),
        source.name.to_string(),
    ))
}

/// The types that expressions work with may have been taken from the rows.
pub(super) fn print_plan(leg: &Leg) -> i64 {
    let pairs = leg.plan.pairs.iter().map(|pair| (&pair.conversion.source().ty, pair.target, pair.compared));
    Watch::hash(&format!("{:?} {:?}", pairs.collect::<Vec<_>>(), leg.transform.input_types()))
}
