//! Values as the state folder holds them: in the postcard format, under a checksum.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{CounterId, Fingerprint};

#[derive(Debug, thiserror::Error)]
#[error("a stored value fails its check")]
pub struct Damaged;

pub fn put(bytes: &mut Vec<u8>, value: &impl Serialize) {
    postcard::to_extend(value, bytes)
        .unwrap_or_else(|error| unreachable!("stored types all serialise: {error}"));
}

pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Damaged> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Damaged)?;
    *bytes = rest;
    Ok(value)
}

/// SQLite checks its structure, but not what its rows hold.
pub fn seal(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

pub fn unseal(sealed: &[u8]) -> Result<&[u8], Damaged> {
    let (bytes, checksum) = sealed.split_last_chunk().ok_or(Damaged)?;
    if crc32fast::hash(bytes).to_le_bytes() == *checksum { Ok(bytes) } else { Err(Damaged) }
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(&mut bytes, value);
    seal(&bytes)
}

pub fn decode<T: DeserializeOwned>(sealed: &[u8]) -> Result<T, Damaged> {
    take(&mut unseal(sealed)?)
}

impl From<Damaged> for rusqlite::Error {
    fn from(damaged: Damaged) -> Self {
        let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT);
        Self::SqliteFailure(code, Some(damaged.to_string()))
    }
}

/// Stores a newtype as what it wraps.
macro_rules! stored_as_inner {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                self.0.serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Deserialize::deserialize(deserializer).map(Self)
            }
        }
    };
}

stored_as_inner!(CounterId);
stored_as_inner!(Fingerprint);
