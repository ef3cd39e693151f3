//! The extended protocol: prepared statements and portals. Only Execute runs anything.

use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Execute, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};

use super::connection::{Connection, Cursor};
use super::parameters;
use super::rows::{Rows, is_binary};
use crate::error::{Context, Result, err};
use crate::session::{Bound, Statement, split};

#[derive(Default)]
pub struct Prepared {
    statements: HashMap<Option<String>, Arc<Parsed>>,
    portals: HashMap<Option<String>, Portal>,
}

struct Parsed {
    /// None for an empty text.
    statement: Option<Statement>,
    types: Vec<Type>,
}

struct Portal {
    rows: Option<Rows>,
    stage: Stage,
}

enum Stage {
    Empty,
    Bound(Bound),
    Started(Cursor),
}

impl Prepared {
    pub fn close_portals(&mut self) {
        self.portals.clear();
    }

    fn statement(&self, name: &Option<String>) -> Result<Arc<Parsed>> {
        let missing =
            || err!(NoStatement, "the prepared statement {:?} does not exist", name.as_deref().unwrap_or_default());
        self.statements.get(name).cloned().ok_or_else(missing)
    }
}

fn no_portal(name: &Option<String>) -> crate::error::Error {
    err!(NoPortal, "the portal {:?} does not exist", name.as_deref().unwrap_or_default())
}

fn description(rows: Option<&Rows>) -> Backend {
    rows.map_or(Backend::NoData(NoData::new()), Rows::description)
}

impl Connection {
    pub async fn extended(&mut self, message: Frontend) -> Result<()> {
        let reply = match message {
            Frontend::Parse(parse) => self.parse(parse).await?,
            Frontend::Bind(bind) => self.bind(bind).await?,
            Frontend::Describe(target) if target.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe(&target.name).await?
            }
            Frontend::Describe(target) => description(
                self.prepared.portals.get(&target.name).ok_or_else(|| no_portal(&target.name))?.rows.as_ref(),
            ),
            Frontend::Execute(execute) => return self.execute(execute).await,
            Frontend::Close(target) => {
                match target.target_type {
                    TARGET_TYPE_BYTE_STATEMENT => drop(self.prepared.statements.remove(&target.name)),
                    _ => drop(self.prepared.portals.remove(&target.name)),
                }
                Backend::CloseComplete(CloseComplete::new())
            }
            Frontend::Flush(_) => return self.wire.flush().await,
            _ => return Err(err!(Protocol, "the client sent a message that has no place here")),
        };
        self.wire.send(reply).await
    }

    async fn parse(&mut self, parse: Parse) -> Result<Backend> {
        let mut statements = split(&parse.query)?;
        let statement = statements.pop().map(|statement| statement.parse()).transpose()?;
        if !statements.is_empty() {
            return Err(err!(Syntax, "a prepared statement cannot hold several statements"));
        }
        let implied = match &statement {
            Some(statement) => self.planning(|session| session.parameter_types(statement).boxed()).await?,
            None => Vec::new(),
        };
        let type_of = |index: usize| {
            parameters::type_of(parse.type_oids.get(index).copied(), implied.get(index).and_then(Option::as_ref))
        };
        let types = (0..implied.len().max(parse.type_oids.len())).map(type_of).collect();
        self.prepared.statements.insert(parse.name, Arc::new(Parsed { statement, types }));
        Ok(Backend::ParseComplete(ParseComplete::new()))
    }

    async fn describe(&mut self, name: &Option<String>) -> Result<Backend> {
        let parsed = self.prepared.statement(name)?;
        let nulls = parsed.types.iter().map(|of| parameters::decode(None, of, false)).collect::<Result<Vec<_>>>()?;
        let schema = match &parsed.statement {
            Some(statement) => self.planning(|session| session.describe(statement, &nulls).boxed()).await?,
            None => None,
        };
        let rows = schema.map(|schema| Rows::new(&schema, &[], &self.session.settings.time_zone())).transpose()?;
        self.wire
            .send(Backend::ParameterDescription(ParameterDescription::new(
                parsed.types.iter().map(Type::oid).collect(),
            )))
            .await?;
        Ok(description(rows.as_ref()))
    }

    async fn bind(&mut self, bind: Bind) -> Result<Backend> {
        let parsed = self.prepared.statement(&bind.statement_name)?;
        if bind.parameters.len() != parsed.types.len() {
            return Err(err!(
                Protocol,
                "the statement has {} parameters, and {} were sent",
                parsed.types.len(),
                bind.parameters.len()
            ));
        }
        let decode = |(index, (bytes, of)): (usize, (&Option<bytes::Bytes>, &Type))| {
            parameters::decode(bytes.as_deref(), of, is_binary(&bind.parameter_format_codes, index))
                .context(|| format!("parameter ${}", index + 1))
        };
        let values = bind.parameters.iter().zip(&parsed.types).enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let portal = match &parsed.statement {
            Some(statement) => {
                let bound = self.planning(|session| session.bind(statement, values).boxed()).await?;
                Portal { rows: self.rows(&bound, &bind.result_column_format_codes)?, stage: Stage::Bound(bound) }
            }
            None => Portal { rows: None, stage: Stage::Empty },
        };
        self.prepared.portals.insert(bind.portal_name, portal);
        Ok(Backend::BindComplete(BindComplete::new()))
    }

    async fn execute(&mut self, execute: Execute) -> Result<()> {
        let Portal { rows, stage } =
            self.prepared.portals.remove(&execute.name).ok_or_else(|| no_portal(&execute.name))?;
        let mut cursor = match stage {
            Stage::Empty => return self.wire.send(Backend::EmptyQueryResponse(EmptyQueryResponse::new())).await,
            Stage::Bound(bound) => self.start(bound, rows.clone())?,
            Stage::Started(cursor) => cursor,
        };
        let limit = usize::try_from(execute.max_rows).ok().filter(|rows| *rows > 0).unwrap_or(usize::MAX);
        self.send_result(&mut cursor, limit).await?;
        self.prepared.portals.insert(execute.name, Portal { rows, stage: Stage::Started(cursor) });
        Ok(())
    }
}
