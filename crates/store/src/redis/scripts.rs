//! The Lua that runs in Redis. Each script is its files, one after another.

use std::sync::LazyLock;

use redis::Cmd;

pub(super) struct Script {
    pub source: &'static str,
    hash: String,
}

macro_rules! script {
    ($name:ident: $($part:expr),+ $(,)?) => {
        pub(super) static $name: LazyLock<Script> = LazyLock::new(|| Script::new(concat!($($part),+)));
    };
}

macro_rules! files {
    ($($file:literal),+) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),+) };
}

/// See modules.lua. The module's own file may follow some that it needs.
macro_rules! module {
    ($name:literal $(after $needed:literal)?) => {
        concat!("function modules.", $name, "()\n", files!($($needed,)? $name), "end\n")
    };
}

script!(BATCH:
    files!("common", "modules", "cells", "subjects", "arithmetic", "terms"),
    module!("buckets"),
    module!("windows"),
    module!("logs" after "entries"),
    module!("slots"),
    module!("quota"),
    module!("guards"),
    module!("billing"),
    module!("ledger" after "books"),
    module!("settle"),
    files!("decide", "batch"),
);
script!(IMPORT: files!("common", "cells", "subjects", "entries", "books", "import"));
script!(USAGE: files!("usage"));
script!(RECORDS: files!("common", "records"));
script!(NOTES: files!("common", "notes"));
script!(ANNOUNCE: files!("common", "announce"));

impl Script {
    fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().to_owned() }
    }

    /// A call that lacks only its arguments.
    pub fn call(
        &self,
        keys: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: ExactSizeIterator>,
    ) -> Cmd {
        let keys = keys.into_iter();
        let mut command = Cmd::with_capacity(keys.len() + 8, keys.len() * 128 + 1024);
        command.arg("EVALSHA").arg(&self.hash).arg(keys.len());
        for key in keys {
            command.arg(key.as_ref());
        }
        command
    }
}
