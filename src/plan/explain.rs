//! A plan as `explain` shows it.

use super::{Origin, Pairing, Plan};
use crate::backend::Scan;
use crate::model::Operation;
use crate::syntax::mask_secrets;

impl Plan {
    /// Each step with its detail, after those that read the two sides.
    pub fn explain(&self) -> Vec<(&'static str, String)> {
        let mut steps = Vec::new();
        let name = |column: usize| self.target.fields[column].name.as_str();
        steps.push(("key", self.key.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")));
        for pair in &self.pairs {
            let (from, to) = (pair.conversion.source(), pair.conversion.target());
            let origin = match &pair.origin {
                Origin::Column(_) => format!("{} {}", from.name, from.type_name()),
                Origin::Constant(value) => value.get().quoted(),
            };
            let uses = [
                (pair.compared, "compared"),
                (pair.inserted, "inserted"),
                (pair.updated, "updated"),
                (!pair.conversion.is_copy(), "converted"),
            ];
            let new = self.added.contains(&pair.target).then_some("new");
            let uses: Vec<_> =
                new.into_iter().chain(uses.into_iter().filter(|(applies, _)| *applies).map(|(_, word)| word)).collect();
            steps.push(("column", format!("{origin} → {} {} ({})", to.name, to.type_name(), uses.join(", "))));
        }
        for (_, clause) in self.statement.written.iter().filter(|(words, _)| *words != "identified by") {
            steps.push(("clause", mask_secrets(&clause.text)));
        }
        for operation in Operation::ALL {
            let (Some(action), Some(written)) = (self.action(operation), self.statement.action(operation)) else {
                continue;
            };
            let set = action.set.iter().map(|column| format!("sets {}", name(*column)));
            let when = written.when.iter().map(|condition| format!("when {}", condition.text));
            let logic = written
                .logic
                .iter()
                .map(|(timing, block)| format!("{} statements {timing:?}", block.statements.len()).to_lowercase());
            let limit = action.limit.as_ref().map_or("no limit".into(), |limit| {
                format!(
                    "{} after {} {}",
                    if limit.is_error { "error" } else { "exit" },
                    limit.amount,
                    if limit.is_percent { "percent" } else { "rows" }
                )
            });
            steps.push((operation.name(), set.chain(when).chain(logic).chain([limit]).collect::<Vec<_>>().join(", ")));
        }
        steps
    }

    pub fn strategy(&self) -> String {
        let streamed = "merge while both sides come in key order, hash where they do not";
        match self.pairing {
            _ if self.creates => "load: the target is created, so nothing is paired".into(),
            Pairing::Partner => format!("find each row's partner, then {streamed}"),
            Pairing::WholeRow => format!("compare whole rows: {streamed}"),
            Pairing::Key if self.probes => {
                format!("probe the target by key if the source has at most {} rows; else {streamed}", Scan::MAX_KEYS)
            }
            Pairing::Key => streamed.into(),
        }
    }
}
