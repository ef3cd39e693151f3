//! Trying a store's permissions on a file of our own, which is hidden from every engine.

use super::{delete, trash};
use crate::error::Result;
use crate::storage::{Action, Location, Move, Storage};

/// Says what works below a table's location, or names the first thing that does not.
pub async fn try_files(storage: &Storage, home: &Location) -> Result<&'static str> {
    if !storage.may_delete(home)? {
        return Ok("commit");
    }
    let name = format!("_icewright_check-{}", uuid::Uuid::new_v4());
    let places = [home.join(&name), home.join(&format!("{name}{}", trash::FOLDER))];
    let [file, moved] = &places;
    // First, on what is not there, so that no file is left that cannot be deleted.
    delete::for_good(storage, &places).await.map_err(|error| Action::Delete.explain(home, error))?;
    storage.write(file, "icewright check".into()).await.map_err(|error| Action::Write.explain(home, error))?;
    let stay = delete::by_moving(storage, vec![Move { from: file.clone(), to: moved.clone(), renews: false }]).await;
    delete::for_good(storage, &places).await.map_err(|error| Action::Delete.explain(home, error))?;
    match stay?.pop() {
        Some((_, cause)) => Err(Action::Copy.explain(home, cause)),
        None => Ok("write, copy, delete and commit"),
    }
}
