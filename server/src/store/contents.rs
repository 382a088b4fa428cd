//! Whose data a database holds, found out before anything in it is created or changed.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dialhome_shared::id::Sha256;

use super::{Db, Store, schema, settings, snapshot};

pub enum Contents {
    /// It is missing, or has no tables.
    Nothing,
    /// A first start has made the tables, and has got no further.
    Tables,
    Installation {
        pin: Sha256,
        seal_print: Option<String>,
    },
    /// A SQLite file that `migrate` has left behind.
    Moved,
}

impl Contents {
    pub async fn of_file(path: &Path) -> Result<Self> {
        match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::Nothing),
            // SQLite would delete the log beside an empty file.
            Ok(file) if file.len() == 0 => Ok(Self::Nothing),
            found => {
                found?;
                Self::of(&mut snapshot::connect(path).await?).await
            }
        }
    }

    async fn of(db: &mut Db) -> Result<Self> {
        if !schema::exists(db).await? {
            return Ok(Self::Nothing);
        }
        if settings::get(db, settings::MOVED).await?.is_some() {
            return Ok(Self::Moved);
        }
        let Some(pin) = settings::get(db, "pin").await? else {
            return Ok(Self::Tables);
        };
        let pin = pin.parse().ok().context("the pin in it is damaged")?;
        Ok(Self::Installation {
            pin,
            seal_print: settings::get(db, "seal").await?,
        })
    }
}

impl Store {
    pub async fn contents(&self) -> Result<Contents> {
        Contents::of(&mut self.read().await?).await
    }

    /// Ties a new database to its keys. Of servers that start on it together, only one can.
    pub async fn bind_first(&self, pin: Sha256, seal_print: &str) -> Result<()> {
        let mut db = self.write().await?;
        for (name, own) in [("pin", &*pin.to_string()), ("seal", seal_print)] {
            ensure!(
                settings::get(&mut db, name)
                    .await?
                    .is_none_or(|known| known == own),
                "another server has just set up this database; start this server from a copy of that server's data folder"
            );
            settings::set(&mut db, name, own).await?;
        }
        Ok(db.commit().await?)
    }
}
