//! `icewright run`: statements without a server, for cron.

use std::io::Write;
use std::path::PathBuf;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use arrow::json::writer::LineDelimited;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use clap::{ArgGroup, Args, ValueEnum};
use tokio_util::sync::CancellationToken;

use super::{Place, print_error, stop_signal};
use crate::error::{Context, Result};
use crate::job::{Event, or_cancel};
use crate::services::Services;
use crate::session::{Login, Session, Statement, split};

#[derive(Args)]
#[command(group(ArgGroup::new("sql").required(true)))]
pub struct Run {
    #[command(flatten)]
    place: Place,
    /// The statements to run
    #[arg(short, long, value_name = "SQL", group = "sql", allow_hyphen_values = true)]
    command: Option<String>,
    /// A script of statements, in UTF-8
    #[arg(short, long, value_name = "FILE", group = "sql")]
    file: Option<PathBuf>,
    /// How rows are printed; json is one object a line
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    format: Format,
    /// Go on with the script after an error
    #[arg(long)]
    keep_going: bool,
    /// Explain each statement instead of running it
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

impl Run {
    pub async fn run(self) -> Result<bool> {
        let script = match &self.file {
            Some(file) => std::fs::read_to_string(file).context(|| format!("cannot read {}", file.display()))?,
            None => self.command.clone().unwrap_or_default(),
        };
        let statements = split(&script)?;
        let services = Services::open(&self.place.load()?).await?;
        let mut session = Session::new(&services, Login::Local, &services.sources.default_source().config.catalog)?;
        let (cancel, stop) = (CancellationToken::new(), stop_signal()?);
        let on_stop = cancel.clone();
        tokio::spawn(async move {
            stop.await;
            on_stop.cancel();
        });

        let mut succeeded = true;
        for statement in statements {
            let line = statement.line();
            let outcome = async { self.execute(&mut session, statement.parse()?, &cancel).await }.await;
            succeeded &= matches!(outcome, Ok(true));
            if let Err(error) = outcome {
                print_error(
                    &self.file.iter().fold(error, |error, file| error.within(format!("{}:{line}", file.display()))),
                );
                if !self.keep_going || cancel.is_cancelled() {
                    break;
                }
            }
        }
        services.jobs.stop().await;
        Ok(succeeded)
    }

    /// Returns false if a row reported a failure.
    async fn execute(&self, session: &mut Session, statement: Statement, cancel: &CancellationToken) -> Result<bool> {
        let statement = if self.dry_run { statement.explained() } else { statement };
        let bound = or_cancel(cancel, session.bind(&statement, Vec::new())).await?;
        let mut printer = bound.schema.clone().map(|schema| Printer {
            format: self.format,
            schema,
            held: Vec::new(),
            started: false,
        });
        let (mut running, mut succeeded) = (session.execute(bound, cancel)?, true);
        let outcome = loop {
            match running.next().await {
                Ok(Some(Event::Rows(batch))) => printer.iter_mut().try_for_each(|printer| printer.print(&batch))?,
                Ok(Some(Event::Notice(message))) => eprintln!("NOTICE: {message}"),
                Ok(Some(Event::Warning(message))) => eprintln!("WARNING: {message}"),
                Ok(Some(Event::Failure)) => succeeded = false,
                Ok(Some(Event::Written(rows))) => eprintln!("{} {rows}", running.tag),
                end => break end,
            }
        };
        printer.filter(|printer| outcome.is_ok() || !printer.held.is_empty()).map(Printer::finish).transpose()?;
        outcome.map(|_| succeeded)
    }
}

struct Printer {
    format: Format,
    schema: SchemaRef,
    /// A table's columns are as wide as their widest cell, so it is printed at the end.
    held: Vec<RecordBatch>,
    started: bool,
}

impl Printer {
    fn print(&mut self, batch: &RecordBatch) -> Result<()> {
        let out = std::io::stdout().lock();
        let header = !std::mem::replace(&mut self.started, true);
        match self.format {
            Format::Table => self.held.push(batch.clone()),
            Format::Csv => {
                arrow::csv::WriterBuilder::new().with_header(header).build(out).write(&flat(batch, |_| true)?)?
            }
            Format::Json => {
                let mut writer =
                    arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(out);
                // A JSON object's keys are text.
                let other_keys = |column: &ArrayRef| {
                    arrow::array::AsArray::as_map_opt(column).is_some_and(|map| !map.key_type().is_string())
                };
                writer.write(&flat(batch, other_keys)?)?;
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        if !self.started {
            self.print(&RecordBatch::new_empty(self.schema.clone()))?;
        }
        if !self.held.is_empty() {
            writeln!(std::io::stdout(), "{}", arrow::util::pretty::pretty_format_batches(&self.held)?)?;
        }
        Ok(())
    }
}

/// The batch, with those nested columns that are `chosen` turned into text.
fn flat(batch: &RecordBatch, chosen: impl Fn(&ArrayRef) -> bool) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
        let text = || {
            (0..column.len())
                .map(|row| column.is_valid(row).then(|| formatter.value(row).to_string()))
                .collect::<StringArray>()
        };
        columns.push((
            field.name(),
            if field.data_type().is_nested() && chosen(column) { std::sync::Arc::new(text()) } else { column.clone() },
        ));
    }
    Ok(RecordBatch::try_from_iter(columns)?)
}
