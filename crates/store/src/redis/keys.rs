//! The names of the keys, which are part of the stored format.

use crate::{Charge, Fingerprint, ScopeId};

/// The version of all that is stored.
pub(super) const FORMAT: u64 = 1;
/// Keys are dealt into this many hash tags, so that a Cluster spreads them and still gets batches.
pub(super) const SHARDS: usize = 64;

/// Names the key that packs a subject's counters in one scope.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SubjectKey(pub Fingerprint, pub ScopeId);

#[derive(Clone)]
pub(super) struct Keys {
    prefix: String,
    /// `PREFIX:FORMAT:{SHARD}:` for each shard.
    stems: Vec<String>,
}

impl SubjectKey {
    pub fn of(charge: &Charge) -> Self {
        Self(charge.subject.id, charge.limit.scope_id)
    }
}

impl Keys {
    pub fn new(prefix: &str) -> Self {
        let stems = (0..SHARDS).map(|shard| format!("{prefix}:{FORMAT}:{{{shard}}}:")).collect();
        Self { prefix: prefix.to_owned(), stems }
    }

    /// Holds the newest format in use, so its name has no version. It lies in shard 0.
    pub fn format(&self) -> String {
        format!("{}:{{0}}:format", self.prefix)
    }

    pub fn named(&self, shard: usize, name: impl std::fmt::Display) -> String {
        format!("{}{name}", self.stems[shard])
    }

    /// Appends the key's name.
    pub fn write_subject(&self, SubjectKey(subject, scope): SubjectKey, name: &mut Vec<u8>) {
        name.extend_from_slice(self.stems[shard_of(subject)].as_bytes());
        name.extend_from_slice(b"c:");
        write_digits(&subject.0, name);
        if let ScopeId(Some(scope)) = scope {
            name.push(b'.');
            write_digits(&scope, name);
        }
    }

    /// A key that never exists. A Cluster runs no script that names it while its slot is on the
    /// move, so a script that runs finds all the slot's keys, the ones it names itself included.
    pub fn absent(&self, shard: usize) -> String {
        self.named(shard, "absent")
    }
}

fn write_digits(bytes: &[u8], name: &mut Vec<u8>) {
    let start = name.len();
    name.resize(start + bytes.len() * 2, 0);
    hex::encode_to_slice(bytes, &mut name[start..]).expect("a byte makes two digits");
}

/// Sums the bytes, since the fingerprint of an address is not a hash.
pub(super) fn shard_of(id: Fingerprint) -> usize {
    id.0.iter().map(|&byte| usize::from(byte)).sum::<usize>() % SHARDS
}
