//! What each cloud calls the permission for what we do with a file.

use super::Location;
use crate::error::{Error, Kind};

#[derive(Debug, Clone, Copy)]
pub enum Action {
    List,
    Read,
    Write,
    Copy,
    Delete,
}

impl Action {
    fn permission(self, place: &Location) -> Option<&'static str> {
        let [s3, gcs, azure] = match self {
            Self::List => ["s3:ListBucket", "storage.objects.list", "containers/blobs/read"],
            Self::Read => ["s3:GetObject", "storage.objects.get", "containers/blobs/read"],
            Self::Write => ["s3:PutObject", "storage.objects.create", "containers/blobs/write"],
            Self::Copy => [
                "s3:GetObject and s3:PutObject",
                "storage.objects.get and storage.objects.create",
                "containers/blobs/write",
            ],
            Self::Delete => ["s3:DeleteObject", "storage.objects.delete", "containers/blobs/delete"],
        };
        match place.scheme() {
            "s3" => Some(s3),
            "gs" => Some(gcs),
            "abfss" => Some(azure),
            _ => None,
        }
    }

    /// Adds the name of the permission to a store's refusal.
    pub fn explain(self, place: &Location, error: Error) -> Error {
        match self.permission(place).filter(|_| error.kind == Kind::StoreDenied) {
            Some(permission) => error.within(format!("the permission {permission} is missing")),
            None => error,
        }
    }
}
