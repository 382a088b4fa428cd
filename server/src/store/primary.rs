//! Finds the PostgreSQL host that takes writes, and follows it through a failover.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection, PgPool, Row};
use tokio::sync::watch;
use tokio::time::timeout;

use super::postgres::{self, Pool};
use super::postgres_url::PostgresUrl;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const CHECK_PATIENCE: Duration = Duration::from_secs(5);
const CLOSE_PATIENCE: Duration = Duration::from_secs(10);

struct Primary {
    /// Its place among the URL's hosts.
    index: usize,
    /// Changes when a standby is promoted, also behind one address.
    timeline: String,
    connection: PgConnection,
}

/// Gives a pool of each size. They go to the primary, wherever that is, until they are closed.
pub async fn connect<const N: usize>(
    url: &PostgresUrl,
    server: i64,
    sizes: [u32; N],
) -> Result<[Pool; N]> {
    for key in &url.keys_without_effect {
        tracing::warn!("`{key}` in the database's URL has no effect");
    }
    let mut url = url.clone();
    for host in &mut url.hosts {
        // PgBouncer refuses `extra_float_digits`, and no column is a float.
        *host = host
            .clone()
            .application_name(&postgres::client_name(server))
            .extra_float_digits(None);
    }
    let mut primary = find(&url, 0).await?;
    let host = &url.hosts[primary.index];
    timeout(
        url.connect_patience,
        check_pool_mode(&mut primary.connection, host),
    )
    .await
    .map_err(|_| {
        anyhow!(
            "{} gave no second connection in {:?}",
            address(host),
            url.connect_patience
        )
    })??;
    let open =
        move |host: &PgConnectOptions| sizes.map(|size| postgres::lazy_pool(host, size)).to_vec();
    let (sender, pools) = watch::channel(open(host));
    tokio::spawn(follow(url, primary, sender, open));
    Ok(std::array::from_fn(|index| Pool::new(pools.clone(), index)))
}

async fn follow(
    url: PostgresUrl,
    mut primary: Primary,
    pools: watch::Sender<Vec<PgPool>>,
    open: impl Fn(&PgConnectOptions) -> Vec<PgPool>,
) {
    let mut last_failure = None;
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        if pools.borrow().iter().any(PgPool::is_closed) {
            return;
        }
        if last_failure.is_none()
            && matches!(
                timeout(CHECK_PATIENCE, check_writable(&mut primary.connection)).await,
                Ok(Ok(()))
            )
        {
            continue;
        }
        let found = match find(&url, primary.index).await {
            Ok(found) => found,
            Err(error) => {
                let failure = format!("{error:#}");
                if last_failure.as_ref() != Some(&failure) {
                    tracing::error!("PostgreSQL takes no writes, so work pauses: {failure}");
                }
                last_failure = Some(failure);
                continue;
            }
        };
        if (found.index, &found.timeline) != (primary.index, &primary.timeline) {
            let host = &url.hosts[found.index];
            tracing::warn!(
                "PostgreSQL has failed over to {}; whatever had not reached it is lost, revocations included",
                address(host)
            );
            for old in pools.send_replace(open(host)) {
                tokio::spawn(async move { timeout(CLOSE_PATIENCE, old.close()).await });
            }
        }
        primary = found;
        last_failure = None;
    }
}

/// Tries each host once, starting at `first`.
async fn find(url: &PostgresUrl, first: usize) -> Result<Primary> {
    let mut causes = Vec::new();
    for (index, host) in url
        .hosts
        .iter()
        .enumerate()
        .cycle()
        .skip(first)
        .take(url.hosts.len())
    {
        let attempt = async {
            let mut connection = PgConnection::connect_with(host).await?;
            check_writable(&mut connection).await?;
            let timeline = timeline(&mut connection).await?;
            anyhow::Ok(Primary {
                index,
                timeline,
                connection,
            })
        };
        match timeout(url.connect_patience, attempt).await {
            Ok(Ok(primary)) => return Ok(primary),
            Ok(Err(error)) => causes.push(format!("{}: {error}", address(host))),
            Err(_) => causes.push(format!(
                "{}: no answer in {:?}",
                address(host),
                url.connect_patience
            )),
        }
    }
    bail!("{}", causes.join("; "))
}

async fn check_writable(connection: &mut PgConnection) -> Result<()> {
    let state = "SELECT CASE WHEN pg_is_in_recovery() THEN 'standby' ELSE current_setting('transaction_read_only') END";
    match &*ask(connection, state).await? {
        "off" => Ok(()),
        "standby" => bail!("it is a read-only standby"),
        _ => bail!("it is read-only (`default_transaction_read_only`)"),
    }
}

async fn timeline(connection: &mut PgConnection) -> Result<String> {
    match ask(
        connection,
        "SELECT substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8)",
    )
    .await
    {
        // A hosted database may not show its log. Every restart then counts as a failover.
        Err(sqlx::Error::Database(_)) => {
            Ok(ask(connection, "SELECT pg_postmaster_start_time()::text").await?)
        }
        answer => Ok(answer?),
    }
}

/// Unless a pooler shares them out by transaction, each connection keeps a process of its own.
async fn check_pool_mode(first: &mut PgConnection, host: &PgConnectOptions) -> Result<()> {
    const PROCESS: &str = "SELECT pg_backend_pid()::text";
    let mut second = PgConnection::connect_with(host)
        .await
        .with_context(|| address(host))?;
    let own = [ask(first, PROCESS).await?, ask(&mut second, PROCESS).await?];
    let mut is_kept = own[0] != own[1];
    // In the other order, for a pooler that takes its connections in turn.
    for _ in 0..3 {
        is_kept &= ask(&mut second, PROCESS).await? == own[1];
        is_kept &= ask(first, PROCESS).await? == own[0];
    }
    ensure!(
        is_kept,
        "{} is a pooler in transaction or statement mode, which cannot carry LISTEN or a session's settings; \
         give it `pool_mode = session`, or connect directly",
        address(host)
    );
    Ok(second.close().await?)
}

/// With no prepared statement, which a pooler might lose.
async fn ask(connection: &mut PgConnection, query: &'static str) -> sqlx::Result<String> {
    let rows = sqlx::raw_sql(query).fetch_all(connection).await?;
    rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
}

fn address(host: &PgConnectOptions) -> String {
    let name = host
        .get_socket()
        .map_or(host.get_host().into(), |socket| socket.to_string_lossy());
    format!("{name}:{}", host.get_port())
}
