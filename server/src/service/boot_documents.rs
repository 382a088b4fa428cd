//! Boot documents, for clients other than the `dialhome` command, which writes its own.

use dialhome_shared::api::{BootDocument, BootMethod, Info, NewBootDocument};
use dialhome_shared::user_data::guestinfo::{Format, Keys};
use dialhome_shared::user_data::route::Route;
use dialhome_shared::user_data::{JoinSettings, NO_AGENT, cloud_init, ignition, script};

use super::caller::Caller;
use super::error::{Error, Result};
use super::tokens::Tokens;
use crate::store::blobs;

impl Tokens {
    pub async fn create_boot_document(
        &self,
        caller: &Caller,
        NewBootDocument {
            method,
            baked,
            token,
        }: NewBootDocument,
    ) -> Result<BootDocument> {
        let Info {
            urls, agents, ca, ..
        } = self
            .settings
            .info(blobs::latest_agents(&mut self.database.read().await?).await?);
        if baked && matches!(method, BootMethod::Ignition | BootMethod::Shell) {
            return Err(Error::BadRequest(
                "a baked image takes its settings from cloud-init or guestinfo".to_owned(),
            ));
        }
        if agents.is_empty() && !baked {
            return Err(Error::Conflict(NO_AGENT.to_owned()));
        }
        let made = self.create_token(caller, token).await?;
        let token = made
            .token
            .unwrap_or_default()
            .parse()
            .map_err(Error::Unavailable)?;
        let join_settings = JoinSettings {
            urls,
            agents,
            ca,
            token,
            route: Route::new(None, None).map_err(Error::Unavailable)?,
        };
        let text = match method {
            BootMethod::CloudInit => cloud_init::document(&join_settings, baked, &[]),
            BootMethod::Guestinfo => Keys::new(&join_settings, baked, &Default::default(), &[])
                .map_err(|error| Error::Unavailable(error.to_string()))?
                .write(Format::Govc),
            BootMethod::Ignition => ignition::document(&join_settings),
            BootMethod::Shell => script::shell(&join_settings),
        };
        Ok(BootDocument {
            text,
            token_id: made.id,
            warnings: join_settings.warnings(baked),
        })
    }
}
