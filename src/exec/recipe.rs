//! Works out which earlier statements a stored one needs, and runs it with those in a session of its own.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Context;
use super::catalog::Connection;
use super::output::Discard;
use crate::backend::Dialect;
use crate::backend::duckdb::Duckdb;
use crate::model::{Error, Result, Scalar, Value, failure};
use crate::state::Prelude;
use crate::syntax::ast::{Block, Statement};
use crate::syntax::{Renderer, Scope, Sql, mask_secrets, parse, without_placeholders};

/// The `attach` and `define` statements that lead to a connection or a placeholder, in the order in which they ran.
#[derive(Clone, Default)]
pub(super) struct Recipe {
    steps: BTreeMap<usize, String>,
    has_secret: bool,
}

impl Recipe {
    fn then(mut self, statement: String, has_secret: bool) -> Self {
        static STEPS: AtomicUsize = AtomicUsize::new(0);
        self.steps.insert(STEPS.fetch_add(1, Ordering::Relaxed), statement);
        Self { has_secret: self.has_secret || has_secret, ..self }
    }

    /// For a value that no statement could compute again.
    pub fn of_value(name: &str, value: Value) -> Self {
        let statement = format!("define {name} = {}", without_placeholders(&Duckdb.literal(value)));
        let has_secret = mask_secrets(&statement) != statement;
        Self::default().then(statement, has_secret)
    }

    fn add(&mut self, other: &Self) {
        self.steps.extend(other.steps.clone());
        self.has_secret |= other.has_secret;
    }
}

/// The session's placeholders as far as they would be stored.
struct Stored<'a>(&'a Context);

impl Scope for Stored<'_> {
    fn value(&self, name: &str) -> Result<Scalar> {
        let define = self.0.defines.get(&name.to_lowercase()).filter(|define| !define.is_from_environment);
        Ok(define.map_or_else(|| Scalar::new("${env:NAME}"), |define| define.value.clone()))
    }
}

impl Context {
    fn needs(&self, sql: &Sql) -> Recipe {
        let (mut recipe, tokens) = (Recipe::default(), sql.tokens());
        sql.placeholders()
            .iter()
            .filter_map(|name| self.defines.get(name))
            .for_each(|define| recipe.add(&define.recipe));
        let may_be_alias = |i: &usize| {
            tokens.is_symbol(i.wrapping_sub(1), '@')
                || tokens.is_symbol(i + 1, '.')
                || tokens.is(i.wrapping_sub(1), "on use from detach")
        };
        let names = (0..tokens.len()).filter(|i| tokens.is_name(*i)).filter(may_be_alias);
        let aliases = names.filter_map(|i| tokens.part(i..i + 1).resolve(self).ok());
        aliases.filter_map(|alias| self.catalog.find(&alias)).for_each(|connection| recipe.add(&connection.recipe));
        recipe
    }

    fn has_secret(&self, statement: &Sql) -> bool {
        let (tokens, scope, quote) = (statement.tokens(), Stored(self), |name: &str| Duckdb.quote(name));
        let filled = Renderer::new(&tokens, &scope, &quote).with_literals(&|value| Duckdb.literal(value));
        let text = filled.unwrap_or_else(|_| statement.text.clone());
        mask_secrets(&text) != text
    }

    /// For an `attach` or `define` that is about to run.
    pub(super) fn recipe_of(&self, statement: &Sql) -> Recipe {
        self.needs(statement).then(statement.text.clone(), self.has_secret(statement))
    }

    /// `what` is the thing that is to be stored.
    pub(super) fn prelude(&self, recipe: Recipe, what: &str) -> Result<Prelude> {
        if recipe.has_secret {
            return Err(failure!("{what} would be stored with a secret in it")
                .with_hint("take the secret from the environment: ${env:NAME}"));
        }
        let folder = std::path::absolute(self.environment.folder.join("."))?;
        Ok(Prelude { folder, statements: recipe.steps.into_values().collect() })
    }

    pub(super) fn prelude_of(&self, body: &Block, what: &str) -> Result<Prelude> {
        let (mut recipe, default) = (self.needs(&body.sql), self.catalog.get(&self.catalog.default)?);
        recipe.add(&default.recipe);
        // A statement may well compare a column "password" with a text, so only its options are looked at.
        let tokens = body.sql.tokens();
        for open in (2..tokens.len()).filter(|i| tokens.is(i - 2, "headers params") && tokens.is_symbol(*i, '{')) {
            recipe.has_secret |= self.has_secret(&tokens.part(open..tokens.after(open)));
        }
        for statement in &body.statements {
            recipe.has_secret |= match statement {
                Statement::Attach(attach) => self.has_secret(&attach.sql),
                Statement::Define { name, value } => self.has_secret(&definition(name, value)),
                _ => false,
            };
        }
        let mut prelude = self.prelude(recipe, what)?;
        let is_memory = self.catalog.is_memory(&default.database);
        prelude
            .statements
            .extend((!is_memory).then(|| format!("use {}", without_placeholders(&Duckdb.quote(&default.alias)))));
        prelude.statements.extend(self.settings.statements());
        Ok(prelude)
    }

    /// A session that has run the prelude. It shares this one's engine, and its links to the same databases.
    pub(super) fn child(&self, prelude: &Prelude) -> Result<Self> {
        let mut child = self.beside(self.catalog.inheriting());
        child.environment.folder.clone_from(&prelude.folder);
        for text in &prelude.statements {
            let statement = parse(&Sql::new(text, 0))?;
            // An alias may have stood for two databases, one after the other.
            let alias =
                if let Statement::Attach(attach) = &statement { attach.alias.resolve(&child)? } else { String::new() };
            let _ = child.catalog.detach(&alias);
            // A database in memory cannot be opened again.
            let is_same = |own: &&Connection| own.recipe.steps.values().next_back() == Some(text);
            match self.catalog.find(&alias).filter(is_same).filter(|own| !own.database.driver.is_lasting()) {
                Some(own) => child.catalog.add(own.clone()),
                None => child.dispatch(&statement, &mut Discard).map_err(Error::unplaced)?,
            }
        }
        Ok(child)
    }
}

pub(super) fn definition(name: &str, value: &Sql) -> Sql {
    Sql::new(&format!("define {name} = {}", value.text), 0)
}
