//! Takes in a node's inventory. The node offers, and the server asks for what it lacks when it has room.

use std::sync::Arc;
use std::time::Duration;

use dialhome_shared::inventory::{MAX_LIST_BYTES, Offer};
use dialhome_shared::wire::ToAgent;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::service::inventory::Wanted;
use crate::service::{Connection, Outbound, Result, Services};

/// For a whole list to arrive. Other nodes wait for their turn meanwhile.
const PATIENCE: Duration = Duration::from_secs(30);
const HAND_OVER: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(30);
/// A node's next offer waits this long for each item beyond the usual that was new, so that none can fill the database quickly.
const PAUSE_PER_ITEM: Duration = Duration::from_millis(20);
const USUAL_ITEMS: usize = 5000;

/// The text of a part, and whether it is the last.
type Part = (String, bool);

/// Dropping it ends the exchange at its next step.
pub struct Exchange {
    pub parts: mpsc::Sender<Part>,
    task: JoinHandle<()>,
}

impl Exchange {
    /// It begins when the earlier one has ended, so lists are stored in their order.
    pub fn start(
        services: &Arc<Services>,
        connection: &Arc<Connection>,
        offer: Box<Offer>,
        earlier: Option<Self>,
    ) -> Self {
        let (parts, mut arriving) = mpsc::channel(4);
        let services = Arc::clone(services);
        let connection = Arc::clone(connection);
        let earlier = earlier.map(|earlier| earlier.task);
        let task = tokio::spawn(async move {
            if let Some(earlier) = earlier {
                let _ = earlier.await;
            }
            // The database's failure is in the log already. Boxed, since a fleet may be waiting here.
            while let Ok(turn) = services.inventory.turns.acquire().await
                && !arriving.is_closed()
            {
                let taken = Box::pin(take(&services, &connection, &offer, &mut arriving)).await;
                drop(turn);
                match taken {
                    Ok(Some(new)) => {
                        return sleep(PAUSE_PER_ITEM * new.saturating_sub(USUAL_ITEMS) as u32)
                            .await;
                    }
                    Ok(None) | Err(_) => drop(
                        timeout(RETRY_PAUSE, async {
                            while arriving.recv().await.is_some() {}
                        })
                        .await,
                    ),
                }
            }
        });
        Self { parts, task }
    }

    /// A part that nobody waits for is dropped, and does not hold up the link. A list that lacks one fails its hash.
    pub async fn pass_on(&self, text: String, is_last: bool) {
        let _ = self.parts.send_timeout((text, is_last), HAND_OVER).await;
    }
}

/// Gives the number of items that were new. `None` if a list did not come.
async fn take(
    services: &Services,
    connection: &Connection,
    offer: &Offer,
    parts: &mut mpsc::Receiver<Part>,
) -> Result<Option<usize>> {
    let inventory = &services.inventory;
    let mut all_new = 0;
    for wanted in inventory.take_offer(connection, offer).await? {
        let mut stored = None;
        for only_changes in [true, false] {
            if stored.is_some() || only_changes && !wanted.can_take_changes {
                continue;
            }
            let Ok(Some(text)) =
                timeout(PATIENCE, ask(connection, &wanted, only_changes, parts)).await
            else {
                return Ok(None);
            };
            stored = inventory
                .store(connection, &wanted, &text, only_changes)
                .await?;
        }
        let Some(new) = stored else {
            return Ok(None);
        };
        all_new += new;
    }
    Ok(Some(all_new))
}

async fn ask(
    connection: &Connection,
    wanted: &Wanted,
    only_changes: bool,
    parts: &mut mpsc::Receiver<Part>,
) -> Option<String> {
    let want = ToAgent::WantInventory {
        kind: wanted.kind.as_str().to_owned(),
        digest: wanted.digest,
        only_changes,
    };
    // What is there is late for an earlier request.
    while parts.try_recv().is_ok() {}
    connection.send(Outbound::json(&want)).await.then_some(())?;
    let mut text = String::new();
    // Changes may name every old line and every new one.
    while text.len() <= 3 * MAX_LIST_BYTES {
        let (part, is_last) = parts.recv().await?;
        text.push_str(&part);
        if is_last {
            return Some(text);
        }
    }
    None
}
