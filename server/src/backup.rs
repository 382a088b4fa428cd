//! `backup`, `restore` and `migrate`. A backup is a SQLite file with the folder's small files in a table.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

use crate::data_dir::{self, DataDir};
use crate::store::{Contents, PostgresUrl, Store, snapshot, transfer};

fn small_files(folder: &DataDir) -> [PathBuf; 5] {
    [
        folder.seal_key(),
        folder.ca_key(),
        folder.ca_certificate(),
        folder.admin_config(),
        folder.config(),
    ]
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Refuses a folder whose SQLite file does not hold its installation.
async fn check_database(folder: &DataDir) -> Result<()> {
    let path = folder.database();
    let shown = path.display();
    let for_postgres = "For PostgreSQL, use pg_dump and copy the folder";
    ensure!(
        path.exists(),
        "there is no {shown}; name the server's folder with --data-dir. {for_postgres}"
    );
    match Contents::of_file(&path)
        .await
        .with_context(|| format!("cannot open {shown}"))?
    {
        Contents::Installation { .. } => Ok(()),
        Contents::Moved => {
            bail!("{shown} has been moved to PostgreSQL, and is out of date. {for_postgres}")
        }
        Contents::Nothing | Contents::Tables => {
            bail!("{shown} is empty; restore a backup with `dialhome-server restore`")
        }
    }
}

pub async fn backup(folder: &DataDir, target: &Path) -> Result<()> {
    check_database(folder).await?;
    ensure!(
        folder.ca_key().exists(),
        "there is no {}, and no server could start from a backup without it; restore that file",
        folder.ca_key().display()
    );
    ensure!(
        !target.exists(),
        "{} exists; give a new name",
        target.display()
    );
    let mut files = Vec::new();
    for path in small_files(folder) {
        files.extend(data_dir::read_if_present(&path)?.map(|bytes| (name_of(&path), bytes)));
    }
    let cannot = || format!("cannot write {}", target.display());
    let copy = NamedTempFile::new_in(data_dir::folder_of(target)).with_context(cannot)?;
    snapshot::take(&folder.database(), copy.path(), &files)
        .await
        .with_context(cannot)?;
    data_dir::put_in_place(copy, target).with_context(cannot)?;
    let _ = writeln!(
        std::io::stderr(),
        "Wrote {}. It holds every key in the folder.",
        target.display()
    );
    Ok(())
}

pub async fn restore(folder: &DataDir, source: &Path) -> Result<()> {
    let _stopped = folder.lock()?;
    let mut copy = NamedTempFile::new_in(&folder.0)?;
    let copied =
        fs::File::open(source).and_then(|mut source| std::io::copy(&mut source, &mut copy));
    copied.with_context(|| format!("cannot copy {}", source.display()))?;
    let files = snapshot::unpack(copy.path()).await;
    let files = files.with_context(|| {
        format!(
            "{} is not a usable dialhome backup; nothing was changed",
            source.display()
        )
    })?;

    let database_files =
        ["", "-wal", "-shm"].map(|suffix| folder.0.join(name_of(&folder.database()) + suffix));
    let present: Vec<_> = small_files(folder)
        .into_iter()
        .chain(database_files)
        .filter(|path| path.exists())
        .collect();
    let mut kept = String::new();
    if !present.is_empty() {
        let aside = tempfile::Builder::new()
            .prefix("before-restore-")
            .tempdir_in(&folder.0)?
            .keep();
        for path in present {
            fs::rename(&path, aside.join(name_of(&path)))?;
        }
        kept = format!(" What was there is now in {}.", aside.display());
    }
    for path in small_files(folder) {
        if let Some((_, bytes)) = files.iter().find(|(name, _)| *name == name_of(&path)) {
            data_dir::write_private(&path, bytes)?;
        }
    }
    data_dir::put_in_place(copy, &folder.database())?;
    let _ = writeln!(
        std::io::stderr(),
        "Restored {}.{kept}\n\
         warning: this also undoes later revocations: nodes and tokens that were revoked or spent since the backup are valid again, so revoke them again. Nodes that joined since need a new token.",
        folder.0.display()
    );
    Ok(())
}

pub async fn migrate(folder: &DataDir, url: &PostgresUrl) -> Result<()> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .without_time()
        .init();
    check_database(folder).await?;
    let _stopped = folder.lock()?;
    let from = Store::sqlite(&folder.database())
        .await
        .with_context(|| format!("cannot open {}", folder.database().display()))?;
    let to = Store::postgres(url)
        .await
        .context("cannot open the PostgreSQL database")?;
    // Before its schema is touched; `transfer` looks again under the lock.
    ensure!(
        matches!(to.contents().await?, Contents::Nothing | Contents::Tables),
        "nothing was moved: a server has already used that database; give an empty one"
    );
    let to = to
        .migrate()
        .await
        .context("cannot make the tables in PostgreSQL")?;
    let rows = transfer::transfer(&from, &to)
        .await
        .context("nothing was moved")?;
    from.close().await;
    let next = "From now on, start the server with that URL as --database, and keep its folder for the keys";
    Ok(writeln!(std::io::stderr(), "Moved {rows} rows. {next}")?)
}
