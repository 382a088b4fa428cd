//! `dialhome-server serve`: from an empty folder to a listening server, and a clean stop.

mod address;
mod installation;

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use dialhome_shared::tls::Trust;
use dialhome_shared::url::ServerUrl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::config::{Config, LogFormat};
use crate::listener::Listener;
use crate::service::{self, Services, Settings};
use crate::{agents, api, gateway, listener, tasks, webhooks};
use address::main_address;
use installation::Installation;

const DEFAULT_PORT: u16 = 8443;

pub async fn serve(mut config: Config) -> Result<()> {
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_target(false);
    match config.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().init(),
    }
    // Each node holds a connection.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let folder = &config.data_dir;
    let _only_server = folder.lock()?;
    let socket = bind(config.listen).await?;
    let address = socket.local_addr()?;
    let api_socket = match config.api_listen {
        Some(address) => Some(bind(Some(address)).await?),
        None => None,
    };
    let api_address = api_socket.as_ref().unwrap_or(&socket).local_addr()?;
    let urls = config
        .urls
        .clone()
        .unwrap_or_else(|| vec![ServerUrl::at(main_address(address))]);
    let Installation {
        store,
        authority,
        seal,
    } = installation::open(&config).await?;
    let pin = authority.pin();
    service::resume_clock(&store).await?;
    let services = Arc::new(Services::new(
        store,
        seal,
        Settings {
            pin,
            former_pins: authority.pins().skip(1).collect(),
            roots: config.ingress.roots.clone(),
            urls: urls.clone(),
            peer_url: config
                .peer_url
                .clone()
                .unwrap_or_else(|| ServerUrl::at(main_address(address))),
            heartbeat: config.heartbeat,
            retention: config.retention,
            webhooks: config
                .webhooks
                .iter()
                .map(|hook| (hook.id.clone(), hook.events.clone()))
                .collect(),
            silent_after: config.silent_after,
            limits: config.limits.clone(),
            certificate: config.ingress.certificate.clone(),
            oidc: config.oidc.clone(),
        },
    ));

    let known_key = folder.admin_key()?;
    let key = known_key
        .clone()
        .map_or_else(|| service::new_api_key(pin), Ok)?;
    let local = if api_address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, api_address.port()).into()
    } else {
        api_address
    };
    let proxies = config.ingress.proxies.clone();
    // The CLI sends no PROXY header, so from a balancer's own address it goes through the balancer.
    let mut operator_urls =
        Vec::from_iter((!proxies.sends_proxy_header(local.ip())).then(|| ServerUrl::at(local)));
    let public_urls = if api_socket.is_some() {
        vec![ServerUrl::at(main_address(api_address))]
    } else {
        urls.clone()
    };
    let others: Vec<_> = public_urls
        .iter()
        .filter(|url| !operator_urls.contains(url))
        .cloned()
        .collect();
    operator_urls.extend(others);
    services
        .access
        .set_admin_key(&key, known_key.is_none())
        .await?;
    services.access.revoke_outdated_sign_ins().await?;
    folder.write_admin_config(
        &operator_urls,
        &Trust {
            pin,
            roots: config.ingress.roots.clone(),
        },
        &key,
    )?;

    agents::import(&services.files, &config.agents).await?;
    tasks::start(&services).await;
    let hooks = std::mem::take(&mut config.webhooks);
    tasks::keep_running("webhooks", &services, move |services| {
        webhooks::deliver(services, hooks.clone())
    });

    let tls = authority.tls_config(
        &[&operator_urls[..], &urls].concat(),
        config.ingress.certificate.clone(),
    )?;
    if let Some(own) = config.ingress.certificate.clone() {
        std::thread::Builder::new().spawn(move || own.follow_renewals())?;
    }
    let listener = |routes| Listener {
        tls: Arc::clone(&tls),
        proxies: proxies.clone(),
        idle_timeout: config.http_idle_timeout.duration(),
        routes,
        service: Arc::clone(&services),
    };
    let mut routes = api::router(Arc::clone(&services)).merge(crate::console::router());
    if let Some(api_socket) = api_socket {
        tokio::spawn(listener::serve(api_socket, listener(routes)));
        routes = api::router_for_machines(Arc::clone(&services));
    }
    let serving = listener::serve(
        socket,
        listener(
            routes
                .merge(gateway::router(Arc::clone(&services)))
                .merge(api::peers::router(Arc::clone(&services))),
        ),
    );
    print_next_steps(&config, address, &urls);
    tokio::select! {
        () = serving => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = services.database.signals.is_outdated.notified() => {
            bail!("a newer dialhome has migrated the database; replace this server with that version")
        }
    }
    tracing::info!("stopping; nodes keep working and will redial");
    services.shut_down().await;
    Ok(())
}

async fn bind(address: Option<SocketAddr>) -> Result<TcpListener> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv6() {
            tokio::net::TcpSocket::new_v6()
        } else {
            tokio::net::TcpSocket::new_v4()
        }?;
        socket.set_reuseaddr(true)?;
        if address.is_ipv6() {
            nix::sys::socket::setsockopt(&socket, nix::sys::socket::sockopt::Ipv6V6Only, &false)?;
        }
        socket.bind(address)?;
        // A whole fleet redials after a restart.
        socket.listen(4096)
    };
    let bound = match address {
        Some(address) => listen(address),
        None => listen((Ipv6Addr::UNSPECIFIED, DEFAULT_PORT).into())
            .or_else(|_| listen((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into())),
    };
    let shown = address.map_or(format!("port {DEFAULT_PORT}"), |address| {
        address.to_string()
    });
    bound.with_context(|| format!("cannot listen on {shown}; choose another with --listen"))
}

fn print_next_steps(config: &Config, address: SocketAddr, urls: &[ServerUrl]) {
    tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
    let urls = urls
        .iter()
        .map(ServerUrl::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    let admin = config.data_dir.admin_config();
    let admin = std::path::absolute(&admin)
        .unwrap_or(admin)
        .to_string_lossy()
        .replace('\'', r"'\''");
    let first_step = if config.in_container {
        "alias dialhome='docker exec -i CONTAINER dialhome'".to_owned()
    } else {
        format!("export DIALHOME_CONFIG='{admin}'")
    };
    let _ = writeln!(
        std::io::stdout(),
        "dialhome-server is listening on {address}\n\
         Nodes will dial {urls} (change that with --url).\n\n\
         Next, in another terminal:\n\
         \x20 {first_step}\n\
         \x20 dialhome bootstrap cloud-init --label role=web > user-data    # boot a VM with this\n\
         \x20 dialhome wait role=web"
    );
}
