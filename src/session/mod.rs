//! A session: it takes SQL text to typed statements, keeps the settings, and runs each statement.

mod evaluate;
mod invocation;
mod running;
mod settings;
mod statement;

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast;
use tokio_util::sync::CancellationToken;

pub use running::Running;
pub use statement::{Statement, split};

use self::invocation::Invocation;
use self::settings::Settings;
use crate::engine::Names;
use crate::error::{Result, err};
use crate::job::Event;
use crate::procedure::{Arguments, Call, Services};

pub struct Session {
    services: Arc<Services>,
    catalog: String,
    admin: bool,
    pub settings: Settings,
    /// Inside BEGIN: whether a statement has since been free to change a table.
    transaction: Option<bool>,
}

/// A statement with its parameters, checked and planned. Nothing has run yet.
pub struct Bound {
    /// None if it returns no rows.
    pub schema: Option<SchemaRef>,
    action: Action,
}

enum Action {
    Query(Box<DataFrame>),
    Call(Box<Invocation>, Arguments, Vec<ScalarValue>),
    Other(Statement),
}

impl Session {
    /// `database` picks the current catalog. `postgres`, or the user's own name, picks the default one.
    pub fn new(services: &Arc<Services>, user: &str, admin: bool, database: &str) -> Result<Self> {
        let source = match services.sources.by_catalog(database) {
            Err(_) if database == "postgres" || database == user => services.sources.default_source(),
            source => source?,
        };
        let catalog = source.config.catalog.clone();
        Ok(Self { services: services.clone(), catalog, admin, settings: Settings::default(), transaction: None })
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    fn names(&self, catalog: Option<&String>) -> Result<Names> {
        let sources = self.services.sources.clone();
        let current = sources.by_catalog(catalog.unwrap_or(&self.catalog))?.clone();
        Ok(Names { sources, current, search_path: self.settings.search_path() })
    }

    fn planner(&self) -> Result<evaluate::Planner> {
        Ok(evaluate::Planner {
            engine: self.services.engine.clone(),
            names: self.names(None)?,
            time_zone: self.settings.time_zone(),
        })
    }

    /// The type that each of a statement's parameters would best have, where one is implied.
    pub async fn parameter_types(&self, statement: &Statement) -> Result<Vec<Option<DataType>>> {
        match statement {
            Statement::Query(query) => self.planner()?.parameter_types(query).await,
            Statement::Call(invocation) => Ok(invocation.parameter_types()),
            _ => Ok(Vec::new()),
        }
    }

    /// The columns of a statement's result, whatever the values of its parameters.
    pub async fn describe(&self, statement: &Statement, parameters: &[ScalarValue]) -> Result<Option<SchemaRef>> {
        Ok(Some(match statement {
            Statement::Query(query) => evaluate::schema_of(&self.planner()?.plan(query, None, parameters).await?)?,
            Statement::Call(invocation) => invocation.schema(&self.planner()?, parameters).await?,
            Statement::Show(name) => self.settings.show(name)?.schema(),
            _ => return Ok(None),
        }))
    }

    pub async fn bind(&self, statement: &Statement, parameters: Vec<ScalarValue>) -> Result<Bound> {
        if let Statement::Query(query) = statement {
            let frame = self.planner()?.plan(query, None, &parameters).await?;
            return Ok(Bound { schema: Some(evaluate::schema_of(&frame)?), action: Action::Query(Box::new(frame)) });
        }
        let schema = self.describe(statement, &parameters).await?;
        let Statement::Call(invocation) = statement else {
            return Ok(Bound { schema, action: Action::Other(statement.clone()) });
        };
        let planner = self.planner()?;
        if invocation.is_probe(&planner, &parameters).await? {
            let frame = invocation.over(&planner, Vec::new(), &parameters).await?;
            return Ok(Bound { schema, action: Action::Query(Box::new(frame)) });
        }
        if !self.admin {
            return Err(err!(Denied, "only an administrator may call {}", invocation.procedure.name));
        }
        let mut given = Vec::new();
        for (name, value) in &invocation.arguments {
            given.push((name.clone(), planner.evaluate(value, &parameters).await?));
        }
        let arguments = Arguments::bind(invocation.procedure, given, self.settings.time_zone().parse()?)?;
        Ok(Bound { schema, action: Action::Call(invocation.clone(), arguments, parameters) })
    }

    /// Starts a statement. `cancel`, the session's time limit, and dropping the result all stop it.
    pub fn execute(&mut self, bound: Bound, cancel: &CancellationToken) -> Result<Running> {
        let (cancel, limit) = (cancel.child_token(), self.settings.statement_timeout());
        match bound.action {
            Action::Query(frame) => Ok(Running::new("SELECT", running::query(*frame, cancel.clone()), cancel, limit)),
            Action::Call(invocation, arguments, parameters) => {
                let (services, names) = (self.services.clone(), self.names(invocation.catalog.as_ref())?);
                let (procedure, explain) = (invocation.procedure, invocation.explain);
                let (retention_check, fail_on_error) = (self.settings.retention_check(), self.settings.fail_on_error());
                let planner = self.planner()?;
                self.transaction = self.transaction.map(|changed| changed || !explain);
                let events = self.services.jobs.start(services.clock, cancel.clone(), |job| {
                    let worker = services.worker(job);
                    (procedure.run)(Call {
                        procedure,
                        arguments,
                        explain,
                        retention_check,
                        fail_on_error,
                        names,
                        services,
                        worker,
                    })
                });
                let mut running = Running::new(
                    invocation.tag(),
                    running::call(events, *invocation, planner, parameters),
                    cancel,
                    limit,
                );
                running.is_job = true;
                Ok(running)
            }
            Action::Other(statement) => {
                let (tag, event) = self.apply(statement)?;
                Ok(Running::new(tag, Box::pin(futures::stream::iter(event.map(Ok))), cancel, None))
            }
        }
    }

    fn apply(&mut self, statement: Statement) -> Result<(&'static str, Option<Event>)> {
        Ok(match statement {
            Statement::Set { name, value, local } => {
                self.settings.set(&name, value, local)?;
                if !self.in_transaction() {
                    self.settings.end_transaction();
                }
                ("SET", None)
            }
            Statement::ResetAll(tag) => {
                self.settings.reset();
                (tag, None)
            }
            Statement::Show(name) => ("SHOW", Some(Event::Rows(self.settings.show(&name)?))),
            Statement::Begin => {
                self.transaction.get_or_insert(false);
                ("BEGIN", None)
            }
            Statement::End { rollback } => {
                self.settings.end_transaction();
                let too_late = self.transaction.take() == Some(true) && rollback;
                let warning =
                    too_late.then(|| Event::Warning("nothing was undone: each statement commits by itself".to_owned()));
                (if rollback { "ROLLBACK" } else { "COMMIT" }, warning)
            }
            Statement::Ignored(tag) => (tag, None),
            Statement::Query(_) | Statement::Call(_) => return Err(err!(Internal, "the statement was not planned")),
        })
    }
}

type Query = Box<ast::Statement>;
