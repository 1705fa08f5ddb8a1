//! Writes to PostgreSQL: by binary `COPY`, or by one statement over an array for each column.

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;

use super::dialect::{Postgres, field};
use super::exchange::Parameters;
use super::link::{PostgresLink, as_read};
use super::wire::server_error;
use super::{catalog, codec};
use crate::backend::{Dialect, Link, Write};
use crate::model::{Batch, Column, Field, Operation, Result, Sink, Table, TableKind, Type, Value};
use crate::spill::{Spool, SpoolWriter};

/// The signature, flags and extension length with which a binary `COPY` starts.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";

/// How much goes into the arrays of one statement.
const STATEMENT_BYTES: usize = 8 << 20;

/// Up to this many rows, the planner is left to its own choice.
const PLANNED_ROWS: usize = 1000;

/// The type of the array in which a column's values are sent, with the number of its element type.
fn carrier(field: &Field) -> (Field, u32) {
    let (ty, name, oid) = match field.ty {
        Type::Bool => (Type::Bool, "bool", 16),
        Type::Bytes(_) => (Type::BYTES, "bytea", 17),
        Type::Int { .. } => (Type::BIGINT, "int8", 20),
        Type::Real => (Type::Real, "float4", 700),
        Type::Double => (Type::Double, "float8", 701),
        Type::Date => (Type::Date, "date", 1082),
        Type::Time(_) => (Type::Time(6), "time", 1083),
        Type::Timestamp(_) => (Type::TIMESTAMP, "timestamp", 1114),
        Type::Instant(_) => (Type::Instant(6), "timestamptz", 1184),
        Type::Decimal { .. } | Type::Numeric => (Type::Numeric, "numeric", 1700),
        _ => (Type::TEXT, "text", 25),
    };
    (super::dialect::field("", ty, name), oid)
}

/// The rows of some batches as one array for each column.
fn arrays<'a>(fields: impl Iterator<Item = &'a Field>, batches: &[Batch]) -> Result<Parameters> {
    let rows: usize = batches.iter().map(|batch| batch.rows).sum();
    let array = |(i, field)| {
        let ((carrier, oid), mut out) = (carrier(field), BytesMut::new());
        // Dimensions, "may hold NULL", the element type, the length and the first index.
        [1, 1, oid, rows as u32, 1].into_iter().for_each(|word| out.put_u32(word));
        let column = |batch: &Batch| -> Result<()> {
            (0..batch.rows).try_for_each(|row| codec::encode(batch.get(row, i), &carrier, &mut out))
        };
        batches.iter().try_for_each(column)?;
        Ok(Some(out.into()))
    };
    Ok(Parameters { binary: true, values: fields.enumerate().map(array).collect::<Result<_>>()? })
}

fn statement(write: &Write) -> String {
    let fields: Vec<_> = write.fields().collect();
    let value = |i: usize| match (&fields[i].ty, carrier(fields[i]).1) {
        (Type::Text(_), _) => format!("s.v{i}"),
        (_, oid) if oid == 25 || i >= write.columns.len() => format!("s.v{i}::{}", fields[i].type_name()),
        _ => format!("s.v{i}"),
    };
    let name = |i: usize| Postgres.quote(&fields[i].name);
    let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(", ");
    // In the select list, the arrays are not first copied into temporary tables.
    let array =
        |(i, field): (usize, &&Field)| format!("unnest(${}::{}[]) as v{i}", i + 1, carrier(field).0.type_name());
    let source = format!("(select {}) as s", list(&mut fields.iter().enumerate().map(array)));
    let matches = |i| match write.table.address.is_empty() {
        // As text, so that NULL matches NULL and a hash join can still be used.
        true => format!("array[t.{}::text] = array[({})::text] collate \"C\"", name(i), value(i)),
        false => format!("t.{} = {}", name(i), value(i)),
    };
    let address = (write.columns.len()..fields.len()).map(matches).collect::<Vec<_>>().join(" and ");
    let (table, written) = (Postgres.table(&write.table.name), 0..write.columns.len());
    match write.operation {
        Operation::Insert => format!(
            "insert into {table} ({}) overriding system value select {} from {source}",
            list(&mut written.clone().map(name)),
            list(&mut written.map(value))
        ),
        Operation::Update => {
            let defaults =
                write.defaults.iter().map(|i| format!("{} = default", Postgres.quote(&write.table.fields[*i].name)));
            let assignments = list(&mut written.map(|i| format!("{} = {}", name(i), value(i))).chain(defaults));
            format!("update {table} as t set {assignments} from {source} where {address}")
        }
        Operation::Delete => format!("delete from {table} as t using {source} where {address}"),
    }
}

fn run_in_parts(link: &mut PostgresLink, sql: &str, write: &Write, rows: &Spool, sink: Sink) -> Result<usize> {
    let mut touched = 0;
    for part in rows.parts(STATEMENT_BYTES) {
        link.cancel.check()?;
        touched += link.run(sql, &arrays(write.fields(), &part?)?, sink)?;
    }
    Ok(touched)
}

/// `COPY` passes rules by, and is refused by views and row security.
pub(super) fn can_copy(write: &Write) -> bool {
    let has_binary_form = |field: &Field| match field.type_name().as_str() {
        "money" => false,
        native => !field.opaque && (field.ty != Type::Json || matches!(native, "json" | "jsonb")),
    };
    write.operation == Operation::Insert
        && write.table.kind == TableKind::Table
        && !write.table.has_triggers
        && write.fields().all(has_binary_form)
}

pub(super) fn write(link: &mut PostgresLink, write: &Write, rows: &Spool) -> Result<usize> {
    if can_copy(write) {
        return copy(link, write, rows.batches());
    }
    // The planner would scan the whole table for each part. It cannot know that the keys come in the index's order.
    let is_by_index = rows.rows() > PLANNED_ROWS
        && write.operation != Operation::Insert
        && !write.table.address.is_empty()
        && !write.table.has_triggers;
    if is_by_index {
        link.execute(
            "set local enable_hashjoin = off; set local enable_mergejoin = off; set local enable_material = off",
            &[],
        )?;
    }
    let touched = run_in_parts(link, &statement(write), write, rows, &mut |_| Ok(()))?;
    if is_by_index {
        link.execute("set local enable_hashjoin to default; set local enable_mergejoin to default; set local enable_material to default", &[])?;
    }
    Ok(touched)
}

pub(super) fn copy(
    link: &mut PostgresLink,
    write: &Write,
    mut batches: impl Iterator<Item = Result<Batch>>,
) -> Result<usize> {
    let names = Postgres.names(write.table, write.columns);
    link.send(&format!("copy {} ({names}) from stdin (format binary)", Postgres.table(&write.table.name)))?;
    link.wire.flush()?;
    loop {
        match link.wire.next()? {
            (b'G', _) => break,
            (b'E', body) => {
                let error = server_error(body);
                return link.finish(|_, _| Ok(())).and(Err(error));
            }
            _ => {}
        }
    }
    let (fields, mut data): (Vec<_>, _) = (write.fields().collect(), BytesMut::from(COPY_HEADER));
    let sent = batches.try_for_each(|batch| {
        let batch = batch?;
        link.cancel.check()?;
        for row in 0..batch.rows {
            data.put_i16(fields.len() as i16);
            batch.row(row).zip(&fields).try_for_each(|(value, field)| codec::encode(value, field, &mut data))?;
        }
        frontend::CopyData::new(&data[..])?.write(&mut link.wire.out);
        data.clear();
        link.wire.flush()
    });
    if sent.is_ok() {
        frontend::CopyData::new(COPY_TRAILER)?.write(&mut link.wire.out);
        frontend::copy_done(&mut link.wire.out);
    } else {
        frontend::copy_fail("cancelled", &mut link.wire.out)?;
    }
    let finished = link.finish(|_, _| Ok(()));
    sent.and(finished)
}

pub(super) fn insert_returning(
    link: &mut PostgresLink,
    write: &Write,
    rows: &Spool,
    returned: &[usize],
) -> Result<Spool> {
    let list: Vec<_> =
        write.table.fields_of(returned).iter().map(|field| as_read(field, Postgres.quote(&field.name))).collect();
    let mut keys = SpoolWriter::default();
    run_in_parts(link, &format!("{} returning {}", statement(write), list.join(", ")), write, rows, &mut |batch| {
        keys.push(batch)
    })?;
    keys.finish()
}

/// Goes through the type's own input function, which refuses what a cast would cut short.
pub(super) fn normalize(link: &mut PostgresLink, wanted: &Field, values: &Column) -> Result<Column> {
    if !catalog::has_type(link, wanted)? {
        return Ok(values.clone());
    }
    let sql = format!(
        "select {} from unnest($1::text[]) with ordinality u (given, n), jsonb_to_record(jsonb_build_object('v', given)) r (v {}) order by n",
        as_read(wanted, "v".into()),
        wanted.type_name()
    );
    let mut normal = Column::default();
    link.run(&sql, &arrays([field("", Type::TEXT, "text")].iter(), &[Batch::new([values.clone()])])?, &mut |batch| {
        batch.columns[0].iter().for_each(|value| normal.push(value));
        Ok(())
    })?;
    Ok(normal)
}

pub(super) fn advance_sequence(link: &mut dyn Link, table: &Table, column: usize) -> Result<()> {
    let (field, name) = (&table.fields[column], Postgres.table(&table.name));
    let sequence =
        match field.default.as_deref().and_then(|next| next.strip_prefix("nextval(")?.strip_suffix("::regclass)")) {
            Some(quoted) => quoted.into(),
            None => format!(
                "pg_get_serial_sequence({}, {})",
                Postgres.literal(Value::Text(&name)),
                Postgres.literal(Value::Text(&field.name))
            ),
        };
    let sql = format!(
        "select setval(seqrelid, least(highest, seqmax)) from pg_sequence, (select max({})::int8 as highest from {name}) t
        where seqrelid = {sequence}::regclass and seqincrement > 0 and highest >= coalesce(pg_sequence_last_value(seqrelid) + 1, seqmin)
            and highest >= case when pg_sequence_last_value(seqrelid) is null then nextval(seqrelid) else seqmin end",
        Postgres.quote(&field.name)
    );
    if field.ty.is_exact_number() { link.execute(&sql, &[]) } else { Ok(()) }
}
