//! Boot documents, for clients other than the `dialhome` command, which writes its own.

use dialhome_shared::api::{BootDocument, BootMethod, NewBootDocument};
use dialhome_shared::user_data::address::Address;
use dialhome_shared::user_data::guestinfo::{Format, Keys};
use dialhome_shared::user_data::route::Route;
use dialhome_shared::user_data::{JoinSettings, NO_AGENT, cloud_init, ignition, proxmox, script};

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
        let agents = blobs::latest_agents(&mut self.database.read().await?).await?;
        if baked && matches!(method, BootMethod::Ignition | BootMethod::Shell) {
            return Err(Error::BadRequest(
                "a baked image takes its settings from cloud-init, guestinfo or Proxmox".to_owned(),
            ));
        }
        if !baked && matches!(method, BootMethod::Proxmox) {
            return Err(Error::BadRequest(
                "`proxmox` carries only settings, so it needs `baked`".to_owned(),
            ));
        }
        if agents.is_empty() && !baked {
            return Err(Error::Conflict(NO_AGENT.to_owned()));
        }
        let mut join_settings = JoinSettings::draft(self.settings.info(agents), Route::default());
        write(method, baked, &join_settings)?;
        let made = self.create_token(caller, token).await?;
        join_settings.token = made
            .token
            .unwrap_or_default()
            .parse()
            .map_err(Error::Unavailable)?;
        let text = write(method, baked, &join_settings)?;
        Ok(BootDocument {
            text,
            token_id: made.id,
            warnings: join_settings.warnings(baked),
        })
    }
}

fn write(method: BootMethod, baked: bool, join_settings: &JoinSettings) -> Result<String> {
    let dhcp = Address::default();
    Ok(match method {
        BootMethod::CloudInit => cloud_init::document(join_settings, baked, &dhcp, &[]),
        BootMethod::Guestinfo => Keys::new(join_settings, baked, &dhcp, &[])
            .map_err(|error| Error::Unavailable(error.to_string()))?
            .write(Format::Govc),
        BootMethod::Ignition => ignition::document(join_settings),
        BootMethod::Shell => script::shell(join_settings),
        BootMethod::Proxmox => proxmox::Serial::new(join_settings, &dhcp)
            .map_err(Error::Conflict)?
            .write(proxmox::Format::Qm),
    })
}
