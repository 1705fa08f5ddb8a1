//! Runs a sync from Rust, and reads its counts and then a query's rows as they come.

use syncql::{Batch, Output, Result, Session, Value};

struct Lines;

impl Output for Lines {
    fn rows(&mut self, batch: &Batch) -> Result<()> {
        (0..batch.rows).for_each(|row| println!("{}: {}", batch.get(row, 0), batch.get(row, 1)));
        Ok(())
    }

    fn warning(&mut self, message: &str) {
        eprintln!("warning: {message}");
    }
}

fn main() -> Result<()> {
    let mut session = Session::default();
    session.define("name", Value::Text("O'Brien"));
    let results = session.execute(
        "attach 'sqlite::memory:' as crm;
        sync (select 1 as id, ${name} as name) to customers@crm identified by id",
    )?;
    println!("inserted {}", results[0].get(0, "inserted").unwrap_or(Value::Null));
    session.stream("select id, name from customers@crm", &mut Lines)
}
