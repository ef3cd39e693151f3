//! Counting each column's distinct values with theta sketches, which other engines can merge with theirs.

use arrow::array::Array;
use datasketches::hash::value::raw_bytes;
use datasketches::theta::{CompactThetaSketch, ThetaSketchBuilder, ThetaUnionBuilder};
use futures::TryStreamExt;

use super::scan::{Columns, Scan, ScanFile};
use crate::error::{Error, Result, err};
use crate::format::value::Value;

fn failed(error: datasketches::error::Error) -> Error {
    err!(Internal, "{error}")
}

/// One sketch for each of `columns`, which are primitive. As the Puffin spec says, a value is hashed in
/// its single-value serialization.
pub async fn sketch(scan: &Scan, files: Vec<ScanFile>, columns: &Columns) -> Result<Vec<CompactThetaSketch>> {
    let types: Vec<_> =
        columns.fields.iter().filter_map(|field| field.field_type.as_primitive_type().cloned()).collect();
    let mut unions =
        types.iter().map(|_| ThetaUnionBuilder::default().build().map_err(failed)).collect::<Result<Vec<_>>>()?;
    let mut parts = scan.map(files, columns, move |_, batches| {
        let mut sketches =
            types.iter().map(|_| ThetaSketchBuilder::default().build().map_err(failed)).collect::<Result<Vec<_>>>()?;
        for batch in batches {
            for ((column, of), sketch) in batch?.columns().iter().zip(&types).zip(&mut sketches) {
                for row in 0..column.len() {
                    // Java's sketch ignores an empty value.
                    let bytes = Value::from_array(column, row)?.map(|value| value.to_bytes(of));
                    bytes
                        .iter()
                        .filter(|bytes| !bytes.is_empty())
                        .for_each(|bytes| sketch.update(raw_bytes::from_slice(bytes)));
                }
            }
        }
        Ok(sketches)
    });
    while let Some(sketches) = parts.try_next().await? {
        unions.iter_mut().zip(&sketches).try_for_each(|(union, sketch)| union.update(sketch).map_err(failed))?;
    }
    Ok(unions.iter().map(|union| union.to_sketch(true)).collect())
}
