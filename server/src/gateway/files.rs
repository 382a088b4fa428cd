//! Sends a node the windows of files that it asks for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use dialhome_shared::id::Sha256;
use dialhome_shared::wire::{Frame, MAX_FRAME_DATA, Piece, ToAgent};
use tokio::sync::mpsc;

use crate::service::{Connection, FLOODED, Outbound, Services};

const WAITING_WANTS: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One window of a file.
pub struct Want {
    pub sha256: Sha256,
    pub offset: u64,
    pub length: u64,
}

/// In a task that ends with the connection.
pub fn start_sending(services: &Arc<Services>, connection: &Arc<Connection>) -> mpsc::Sender<Want> {
    let (wants, wanted) = mpsc::channel(WAITING_WANTS);
    let services = Arc::clone(services);
    let connection = Arc::clone(connection);
    tokio::spawn(async move {
        tokio::select! {
            () = send_files(&services, &connection, wanted) => {}
            () = connection.until_it_ends() => {}
        }
    });
    wants
}

async fn send_files(
    services: &Services,
    connection: &Connection,
    mut wanted: mpsc::Receiver<Want>,
) {
    while let Some(want) = wanted.recv().await {
        // Boxed, so that an idle node does not hold the room for it. The database's failure is in the log already.
        while Box::pin(send_window(services, connection, &want))
            .await
            .is_err()
        {
            Box::pin(tokio::time::sleep(RETRY_PAUSE)).await;
        }
    }
}

async fn send_window(
    services: &Services,
    connection: &Connection,
    &Want {
        sha256,
        offset,
        length,
    }: &Want,
) -> Result<()> {
    let Some(data) = services
        .files
        .read_for_node(&connection.node, sha256, offset, length)
        .await?
    else {
        if !connection.may_send(1) {
            return Ok(services.rounds.cut_off(connection, FLOODED).await?);
        }
        connection
            .send(Outbound::json(&ToAgent::NoSuchBlob { sha256 }))
            .await;
        return Ok(());
    };
    for (index, data) in data.chunks(MAX_FRAME_DATA).enumerate() {
        let piece = Piece {
            sha256,
            offset: offset + (index * MAX_FRAME_DATA) as u64,
            data: data.to_vec(),
        };
        connection
            .send(Outbound::Binary(Frame::File(piece).encode()))
            .await;
    }
    Ok(())
}
