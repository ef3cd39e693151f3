//! Icewright's own procedures.

use futures::FutureExt;

use super::{Call, Procedure, Type};
use crate::error::{Result, err};

pub const PROCEDURES: &[Procedure] = &[Procedure {
    name: "system.cancel_job",
    parameters: &[("id", Type::BigInt)],
    required: 1,
    columns: &[("cancelled", Type::Boolean)],
    run: |call| cancel_job(call).boxed(),
}];

async fn cancel_job(call: Call) -> Result<()> {
    let id = call.arguments.number("id").unwrap_or_default();
    if call.explain {
        return Ok(());
    }
    if id == call.worker.job.id || !call.services.jobs.cancel(id) {
        return Err(err!(NoObject, "this server is running no job {id}").hint("A job's progress notices give its id."));
    }
    call.send_rows(&[[true.into()]])
}
