//! The other tables whose files a clean-up could hit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use tokio::sync::Mutex;

use super::Table;
use crate::catalog::{Footprint, Source, Sources};
use crate::error::{Result, err};
use crate::storage::Location;

/// A survey loads every table, so the tables of one job share it for this long.
const SURVEY_LIFE: Duration = Duration::from_secs(60);

type Survey = Arc<Vec<(Arc<Source>, Result<Vec<Footprint>>)>>;

pub struct Neighbours {
    sources: Sources,
    /// The server's own folder, which no table may clean.
    data_dir: Option<Location>,
    survey: Mutex<Option<(Instant, Survey)>>,
}

impl Neighbours {
    pub fn new(sources: &Sources, data_dir: Option<Location>) -> Self {
        Self { sources: sources.clone(), data_dir, survey: Mutex::default() }
    }

    async fn survey(&self) -> Survey {
        let mut last = self.survey.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(taken, _)| taken.elapsed() < SURVEY_LIFE) {
            return survey.clone();
        }
        let sources = self.sources.0.to_vec();
        let surveys = sources.into_iter().map(|source| async move { (source.clone(), source.catalog.survey().await) });
        let survey = Arc::new(join_all(surveys).await);
        last.insert((Instant::now(), survey)).1.clone()
    }

    /// The name of another catalog entry, in any data source, for which `test` holds.
    async fn find(&self, table: &Table, test: impl Fn(&Footprint) -> bool) -> Result<Option<String>> {
        let (own, home) = (&table.source.config, table.location()?.resolved());
        for (source, footprints) in self.survey().await.iter() {
            let same_service = source.config.uri == own.uri;
            let is_self = |other: &Footprint| same_service && other.catalog == own.catalog && other.name == table.name;
            match footprints {
                Ok(footprints) => match footprints.iter().find(|other| !is_self(other) && test(other)) {
                    Some(other) => return Ok(Some(format!("{}.{}", other.catalog, other.name))),
                    None => continue,
                },
                Err(error) => {
                    let warehouse = source.config.warehouse.as_ref().and_then(|path| Location::parse(path).ok());
                    if same_service || warehouse.is_some_and(|warehouse| warehouse.resolved().overlaps(&home)) {
                        return Err(error.clone().within(format!("cannot tell where the tables of {source:?} are")));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Another entry for the same table, which may still need files that this one has let go.
    pub async fn twin(&self, table: &Table) -> Result<Option<String>> {
        let uuid = table.metadata.table_uuid.as_ref().map(|uuid| uuid.to_lowercase());
        self.find(table, |other| uuid.is_some() && other.uuid == uuid).await
    }

    /// Fails unless the table has its location to itself.
    pub async fn check_alone(&self, table: &Table) -> Result<()> {
        let home = table.location()?.resolved();
        if self.data_dir.as_ref().is_some_and(|data_dir| home.contains(&data_dir.resolved())) {
            return Err(err!(Refused, "the location {home} holds Icewright's own data folder"));
        }
        if let Some(other) = self.find(table, |other| other.folders.iter().any(|folder| folder.overlaps(&home))).await?
        {
            return Err(err!(Refused, "the location {home} overlaps that of the table {other}"));
        }
        match self.twin(table).await? {
            Some(other) => Err(err!(Refused, "the table {other} has the same table UUID")),
            None => Ok(()),
        }
    }
}
