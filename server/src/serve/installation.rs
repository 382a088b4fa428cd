//! Opens the database and the keys, and refuses unless they belong together or are both new.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::config::Config;
use crate::data_dir::DataDir;
use crate::pki::Authority;
use crate::seal::Seal;
use crate::store::{Contents, Store};

pub struct Installation {
    pub store: Store,
    pub authority: Authority,
    pub seal: Seal,
}

/// A first start makes the tables, then the keys, then ties them together, and then writes `admin.toml`.
/// So keys without tables are never its work, and it can go on after a crash at any point.
pub async fn open(config: &Config) -> Result<Installation> {
    let folder = &config.data_dir;
    let cannot_open = || match config.database {
        Some(_) => "cannot open the PostgreSQL database".to_owned(),
        None => format!("cannot open {}", folder.database().display()),
    };
    let postgres = match &config.database {
        Some(url) => Some(Store::postgres(url).await.with_context(cannot_open)?),
        None => None,
    };
    let contents = match &postgres {
        Some(store) => store.contents().await,
        None => Contents::of_file(&folder.database()).await,
    };
    let contents = contents.with_context(cannot_open)?;
    let migrate = async {
        match postgres {
            Some(store) => store.migrate().await,
            None => Store::sqlite(&folder.database()).await,
        }
        .with_context(cannot_open)
    };

    // The keys come first, so that another installation's database is left as it is.
    if let Contents::Installation { pin, seal_print } = &contents {
        let authority = Authority::open(folder, Some(*pin))?;
        let seal = Seal::open(&config.seal_key, seal_print.as_deref())?;
        let store = migrate.await?;
        store.bind(authority.pin(), &seal.print).await?;
        return Ok(Installation {
            store,
            authority,
            seal,
        });
    }
    if let Some(sign) = sign_of_use(folder, &contents) {
        bail!("{}", lost_database(config, &sign).await);
    }
    let store = migrate.await?;
    let authority = Authority::open(folder, None)?;
    let seal = Seal::open(&config.seal_key, None)?;
    store.bind_first(authority.pin(), &seal.print).await?;
    tracing::info!("made a new installation in {}", folder.0.display());
    Ok(Installation {
        store,
        authority,
        seal,
    })
}

/// A file which shows that the folder has had a database with more in it than this.
fn sign_of_use(folder: &DataDir, contents: &Contents) -> Option<PathBuf> {
    let mut signs = match contents {
        Contents::Nothing => vec![folder.admin_config(), folder.ca_certificate()],
        Contents::Tables => vec![folder.admin_config()],
        Contents::Installation { .. } | Contents::Moved => return None,
    };
    // One key alone may have been put there for a new installation to use.
    if matches!(contents, Contents::Nothing) && folder.seal_key().exists() {
        signs.insert(0, folder.ca_key());
    }
    signs.into_iter().find(|file| file.exists())
}

async fn lost_database(config: &Config, sign: &std::path::Path) -> String {
    let file = config.data_dir.database();
    let folder = config.data_dir.0.display();
    let (state, advice) = match &config.database {
        None => (
            format!("{} is {}", file.display(), if file.exists() { "empty" } else { "missing" }),
            format!(
                "Restore a backup with `dialhome-server restore --data-dir {folder} FILE`. \
                 If the data is in PostgreSQL, give --database"
            ),
        ),
        Some(_) => (
            "the PostgreSQL database is empty".to_owned(),
            match Contents::of_file(&file).await {
                Ok(Contents::Installation { .. }) => {
                    format!("The data is in {}; move it with `dialhome-server migrate`", file.display())
                }
                _ => {
                    "Check the database's name in the URL, or restore a dump into it with pg_restore or psql"
                        .to_owned()
                }
            },
        ),
    };
    format!(
        "{state}, but {} shows that this folder belongs to an installation. {advice}. \
         To start from scratch, with no nodes, use an empty folder",
        sign.display()
    )
}
