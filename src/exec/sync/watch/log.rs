//! Installs, reads and prunes the log of a side, which any number of syncs may share.

use super::side::Side;
use crate::backend::{Access, ChangeLog, Standing, in_ranges};
use crate::exec::{Context, plain};
use crate::model::{Result, time};
use crate::spill::{Spool, SpoolWriter};
use crate::state::tables::READERS;
use crate::state::{Ranges, Reader, Record, Store, Watch, watch};

/// So many of the ranges that were seen are left out by the query itself.
const SKIPPED_RANGES: usize = 20;

pub(super) fn reader(side: &Side) -> Result<Option<Reader>> {
    let Some(log) = side.log() else { return Ok(None) };
    Reader::find(&mut Store::open(side.database().clone())?, &[Watch::hash(&log.name()), side.reader])
}

/// Makes sure of the triggers, and that no one prunes what this sync has yet to see. In MySQL this commits.
pub(super) fn install(side: &Side, sync: &str) -> Result<()> {
    let (database, dialect) = (side.database(), side.database().dialect());
    let (Some(log), Some(tracking)) = (side.log(), dialect.tracking()) else { return Ok(()) };
    let (name, table, store) = (log.name(), &side.table.name, &mut Store::open(database.clone())?);
    let log_id = Watch::hash(&name);
    store.ensure(&READERS)?;
    let installed = database.within(Access::Write, || {
        database.link()?.claim(log_id)?;
        if matches!(side.standing()?, Standing::LacksTriggers) {
            // The new log gives its ids again.
            store.delete_where(&READERS, &format!("log_id = {log_id}"))?;
            tracking.remove(&mut *database.link()?, &name, table)?;
            tracking.install(&mut *database.link()?, &log)?;
        }
        let (table_schema, table_name, last_run) = (table.schema.clone(), table.name.clone(), time::now());
        Reader {
            log_id,
            reader: side.reader,
            log: name.clone(),
            name: sync.into(),
            table_schema,
            table_name,
            token: 0,
            seen: Vec::new(),
            last_run,
        }
        .save(store)
    });
    installed.map_err(|error| error.context(format!("cannot install the triggers on {}", side.located.label())))
}

/// The ids that are in the log now, or were seen; and the keys of the entries that were not seen, unless they are more than `most`.
pub(super) fn read(side: &Side, log: &ChangeLog, seen: &Ranges, most: usize) -> Result<(Ranges, Option<Spool>)> {
    let mut link = side.database().link()?;
    let lowest =
        link.fetch(&format!("select min(id) from {}", log.name()), &[])?.get(0, 0).as_int().unwrap_or(i64::MAX);
    let mut skipped: Ranges = watch::intersection(seen, &vec![(lowest, i64::MAX)]);
    skipped.sort_by_key(|(first, last)| first - last);
    skipped.truncate(SKIPPED_RANGES);
    let (mut ids, mut keys, mut count) = (Ranges::new(), SpoolWriter::default(), 0);
    let list = if most == 0 { "id".into() } else { format!("id, {}", log.keys()) };
    link.query(
        &format!("select {list} from {} where not ({}) order by id", log.name(), in_ranges(&skipped)),
        &[],
        &mut |batch| {
            let id = |row| batch.get(row, 0).as_int().unwrap_or(0);
            (0..batch.rows).for_each(|row| watch::extend(&mut ids, (id(row), id(row))));
            let unseen = batch.filter(|row| !watch::contains(seen, id(row)));
            count += unseen.rows;
            if count <= most { keys.push(unseen.project(1..unseen.columns.len())) } else { Ok(()) }
        },
    )?;
    let (mut all, mut merged) = ([ids, skipped].concat(), Ranges::new());
    all.sort_unstable();
    all.into_iter().for_each(|range| watch::extend(&mut merged, range));
    Ok((merged, (count <= most).then(|| keys.finish()).transpose()?))
}

/// Notes how far this sync has come, and deletes the entries that every reader has seen. A reader that has not
/// run since `horizon` is no longer waited for, and will compare in full.
pub(super) fn acknowledge(side: &Side, token: i64, seen: &Ranges, horizon: i64) -> Result<()> {
    let database = side.database();
    let (Some(log), Some(tracking)) = (side.log(), database.dialect().tracking()) else { return Ok(()) };
    database.within(Access::Write, || {
        let (store, mut common) = (&mut Store::open(database.clone())?, seen.clone());
        for reader in Reader::load(store, &[Watch::hash(&log.name())])? {
            match () {
                () if reader.reader == side.reader => {
                    Reader { token, seen: seen.clone(), last_run: time::now(), ..reader }.save(store)?
                }
                () if reader.last_run < horizon => reader.remove(store)?,
                () => common = watch::intersection(&common, &reader.seen),
            }
        }
        tracking.prune(&mut *database.link()?, &log.name(), &common)
    })
}

/// Takes a sync off the logs of the attached connections, and removes those that no one else reads.
/// Returns whether it read any.
pub fn remove_readers(cx: &mut Context, sync: &str) -> Result<bool> {
    let mut found = false;
    for connection in cx.with_state()? {
        let (database, store) = (&connection.database, &mut Store::open(connection.database.clone())?);
        let (own, others): (Vec<_>, Vec<_>) =
            Reader::load(store, &[])?.into_iter().partition(|reader| reader.name.to_lowercase() == sync.to_lowercase());
        for (reader, tracking) in own.iter().filter_map(|reader| Some((reader, database.dialect().tracking()?))) {
            found = true;
            cx.refuse_in_transaction("the removal of triggers")?;
            if !cx.may_write(database) {
                return plain::skip(cx).map(|()| true);
            }
            cx.enlist(&connection)?;
            database.within(Access::Write, || {
                if others.iter().all(|other| other.log_id != reader.log_id) {
                    tracking.remove(&mut *database.link()?, &reader.log, &reader.logged_table())?;
                }
                reader.remove(store)
            })?;
        }
    }
    Ok(found)
}
