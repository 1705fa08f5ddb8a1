//! Spells steps out as statements, for `compare … as sql`.

use super::Changes;
use super::step::Step;
use crate::backend::Dialect;
use crate::model::{Family, Operation, Result, Value, failure};
use crate::plan::Pairing;
use crate::spill::SpoolWriter;

/// Adds a row for each statement.
pub fn script(dialect: &dyn Dialect, tables: &[Changes], steps: &[Step], out: &mut SpoolWriter) -> Result<()> {
    for step in steps {
        let (plan, target) = (tables[step.table].plan, &tables[step.table].plan.target);
        let (table, name) = (dialect.table(&target.name), |column: usize| dialect.quote(&target.fields[column].name));
        let address = plan.stable_address();
        let places = if step.operation == Operation::Insert {
            plan.places_after(Operation::Insert, address)
        } else {
            plan.places_before(address)
        };
        if step.write == Some(Operation::Delete) && plan.pairing == Pairing::WholeRow {
            return Err(failure!("{} has no key, so no statement can delete just one of its rows", target.name));
        }
        let has_identity = step
            .columns
            .iter()
            .any(|(column, _)| target.fields[*column].automatic && target.fields[*column].default.is_none());
        let overriding =
            if has_identity && dialect.family() == Family::Postgres { " overriding system value" } else { "" };
        step.rows.each_row(|batch, row| {
            let values =
                step.columns.iter().map(|(column, place)| (name(*column), dialect.literal(batch.get(row, *place))));
            let matches = |(column, place): (&usize, &usize)| {
                dialect.is_exactly(&target.fields[*column], &name(*column), batch.get(row, *place))
            };
            let condition = || {
                let places =
                    places.as_ref().ok_or_else(|| failure!("a new row cannot be found again to complete it"))?;
                Ok::<_, crate::model::Error>(address.iter().zip(places).map(matches).collect::<Vec<_>>().join(" and "))
            };
            let sql = match step.write {
                None => return Ok(()),
                Some(Operation::Insert) => {
                    let (names, values): (Vec<_>, Vec<_>) = values.unzip();
                    format!("insert into {table} ({}){overriding} values ({});", names.join(", "), values.join(", "))
                }
                Some(Operation::Update) => {
                    let is_changed = |(column, place): &(usize, usize)| {
                        step.is_revisit
                            || plan
                                .old_place(*column)
                                .is_none_or(|old| !batch.columns[*place].same(row, &batch.columns[old], row))
                    };
                    let changed = values
                        .zip(&step.columns)
                        .filter(|(_, column)| is_changed(column))
                        .map(|(assignment, _)| assignment);
                    let defaults =
                        step.defaults.iter().map(|column| (name(*column), dialect.default_of(&target.fields[*column])));
                    let assignments: Vec<_> =
                        changed.chain(defaults).map(|(name, value)| format!("{name} = {value}")).collect();
                    format!("update {table} set {} where {};", assignments.join(", "), condition()?)
                }
                Some(Operation::Delete) => format!("delete from {table} where {};", condition()?),
            };
            out.push_row(&[Value::Text(&sql)])
        })?;
    }
    Ok(())
}
