//! Where agents connect: the WebSocket upgrade and the handshake.

mod connection;
mod files;
mod inventory;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router, routing};
use dialhome_shared::wire::{self, Refusal, RefusalCode, ToAgent, ToServer, Welcome};
use tokio::time::timeout;

use crate::listener::Slot;
use crate::service::{self, Connection, Error, Origin, Outbound, Services};
use crate::websocket::{self, Inbound, Reader, Writer};

pub fn router(services: Arc<Services>) -> Router {
    Router::new()
        .route(wire::PATH, routing::get(upgrade))
        .with_state(services)
}

async fn upgrade(
    State(services): State<Arc<Services>>,
    Extension(peer): Extension<Origin>,
    Extension(slot): Extension<Arc<Slot>>,
    mut request: Request,
) -> Response {
    if let Some(refusal) = websocket::wrong_version(&request) {
        return refusal;
    }
    let Some((answer, upgraded)) = websocket::accept(&mut request) else {
        // A proxy that drops `Upgrade` still passes the key on.
        if request.headers().contains_key(header::SEC_WEBSOCKET_KEY) {
            let cause = "a proxy dropped its WebSocket upgrade; have it forward Upgrade and Connection over HTTP/1.1";
            services
                .refusals
                .note_refusal(peer.address, "no_upgrade", cause)
                .await;
        }
        return Error::BadRequest("this path is the agents' WebSocket".to_owned()).into_response();
    };
    tokio::spawn(async move {
        let (reader, writer) = upgraded.await?;
        // In a task of its own, so that a node does not keep the room that its admission took.
        if let Some((reader, writer, admitted, welcome)) =
            handshake(&services, peer, &slot, reader, writer).await?
        {
            tokio::spawn(connection::serve(
                services, reader, writer, admitted, welcome,
            ));
        }
        anyhow::Ok(())
    });
    answer
}

async fn handshake(
    services: &Services,
    from: Origin,
    slot: &Slot,
    mut reader: Reader,
    mut writer: Writer,
) -> Result<Option<(Reader, Writer, Arc<Connection>, Welcome)>> {
    let limits = &services.settings.limits;
    let nonce = hex::encode(service::random::<32>()?);
    let patience = limits.handshake_time.duration();
    let limit = limits.handshake_message;
    let challenge = async {
        writer
            .send(Outbound::json(&ToAgent::Challenge {
                protocol: wire::PROTOCOL,
                nonce: nonce.clone(),
            }))
            .await?;
        websocket::next_data(&mut reader, &mut writer, limit.0 as usize).await
    };
    let opening = tokio::select! {
        opening = timeout(patience, challenge) => opening?,
        () = slot.until_it_expires() => return Ok(None),
    };
    let bad = async |message: String| {
        services
            .refusals
            .note_refusal(from.address, "bad_hello", &message)
            .await;
        ToAgent::Refused(Refusal {
            code: RefusalCode::BadHello,
            message,
        })
    };
    let last_word = match opening.map(|opening| {
        if let Inbound::Text(json) = opening {
            serde_json::from_slice(&json).ok()
        } else {
            None
        }
    }) {
        Ok(Some(ToServer::Hello(hello))) => {
            match services.admission.admit(&hello, &nonce, from).await {
                Ok((admitted, welcome)) => return Ok(Some((reader, writer, admitted, welcome))),
                Err(refusal) => ToAgent::Refused(refusal),
            }
        }
        Ok(Some(ToServer::Enquiry(hello))) => services
            .admission
            .check_only(&hello, &nonce, from)
            .await
            .map_or_else(ToAgent::Refused, |message| ToAgent::WouldAdmit { message }),
        Ok(_) => bad("its first message is not a hello; is it a dialhome agent?".to_owned()).await,
        Err(error) if error.kind() == ErrorKind::FileTooLarge => {
            bad(format!(
                "its hello is over {limit} (`limits.handshake_message`); give it fewer labels"
            ))
            .await
        }
        Err(error) => {
            close(slot, reader, writer, patience).await;
            return Err(error.into());
        }
    };
    writer.queue(&Outbound::json(&last_word));
    close(slot, reader, writer, patience).await;
    Ok(None)
}

async fn close(slot: &Slot, reader: Reader, writer: Writer, patience: Duration) {
    tokio::select! {
        () = websocket::close(reader, writer, patience) => {}
        () = slot.until_it_expires() => {}
    }
}
