//! Turns a capability into a [`Grant`], and says when a grant stops holding: at its expiry, its revocation, or the removal
//! of its key. Every failure is the same `unauthorized`.

mod keys;
mod revocations;

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use wakeline_protocol::{
    Error, Grant, Result,
    capability::{Keyrings, Subject},
    check_id,
    requests::{Info, MintBody, Minted, Revoke, Revoked},
};

use self::{keys::Fingerprint, revocations::Revocations};
pub use self::{
    keys::{KeyFile, KeySource},
    revocations::{Revocation, revocations_run},
};
use crate::{clock, journal::Journal, random};

/// How often the key file is looked at, and so how long a removed key goes on working.
const KEY_FILE_PERIOD: Duration = Duration::from_millis(500);
/// Timers stand still while a machine sleeps, and expiry is by the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

pub struct Gate {
    journal: Arc<Journal>,
    source: KeySource,
    fingerprint: Mutex<Fingerprint>,
    keyrings: RwLock<Keyrings>,
    revocations: Revocations,
    /// Signals that some grant may have stopped holding.
    withdrawals: watch::Sender<()>,
}

impl Gate {
    pub(crate) async fn open(journal: Arc<Journal>, source: KeySource) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            fingerprint: Mutex::new(source.fingerprint()),
            keyrings: RwLock::new(source.load()?),
            revocations: Revocations::load(&journal).await?,
            withdrawals: watch::Sender::new(()),
            journal,
            source,
        }))
    }

    /// Runs until it is dropped.
    pub(crate) async fn watch_keys(self: Arc<Self>) {
        loop {
            tokio::time::sleep(KEY_FILE_PERIOD).await;
            self.refresh_keys();
        }
    }

    pub fn verify(&self, capability: &str) -> Result<Grant> {
        let verify = || self.keyrings.read().verify(capability, clock::now_ms());
        // It may have been signed by a key that was added a moment ago.
        let grant = verify().or_else(|| {
            self.refresh_keys();
            verify()
        });
        grant.filter(|grant| !self.revocations.cover(grant.claims())).ok_or_else(Error::unauthorized)
    }

    /// Adds to a grant the branch capability that its request presented, if any.
    pub fn with_branch(&self, grant: &Grant, branch_capability: Option<&str>) -> Result<Grant> {
        branch_capability.map_or_else(|| Ok(grant.clone()), |branch| grant.with_branch(&self.verify(branch)?))
    }

    /// Checks that a grant still holds.
    pub fn check(&self, grant: &Grant) -> Result<()> {
        let is_revoked = || grant.presented().any(|claims| self.revocations.cover(claims));
        let holds = clock::now_ms() < grant.expires_at_ms() && self.keyrings.read().still_hold(grant) && !is_revoked();
        if holds { Ok(()) } else { Err(Error::unauthorized()) }
    }

    /// Completes when it is time to check grants again: at `expires_at_ms`, or at any withdrawal after this call.
    pub fn doubt(&self, expires_at_ms: u64) -> impl Future<Output = ()> + use<> {
        let mut withdrawals = self.withdrawals.subscribe();
        let left = Duration::from_millis(expires_at_ms.saturating_sub(clock::now_ms())).min(LONGEST_SLEEP);
        async move { _ = tokio::time::timeout(left, withdrawals.changed()).await }
    }

    /// Completes when a grant stops holding.
    pub async fn lapse(&self, grant: &Grant) -> Error {
        loop {
            let doubt = self.doubt(grant.expires_at_ms());
            match self.check(grant) {
                Ok(()) => doubt.await,
                Err(error) => return error,
            }
        }
    }

    pub fn mint(&self, grant: &Grant, request: &MintBody) -> Result<Minted> {
        grant.mint(&self.keyrings.read(), request, clock::now_ms(), random::bytes())
    }

    pub async fn revoke(self: &Arc<Self>, grant: &Grant, request: Revoke) -> Result<Revoked> {
        check_id(&request.capability_id).map_err(|error| error.at("capabilityId"))?;
        grant.check_revoke(&request.capability_id)?;
        let (gate, workspace) = (self.clone(), grant.workspace().clone());
        // In a task of its own: what reaches the disk must take effect, even if the caller hangs up.
        let revoking = tokio::spawn(async move {
            gate.revocations.add(&gate.journal, workspace, request.capability_id).await?;
            gate.withdrawals.send_replace(());
            Ok(Revoked { revoked: true })
        });
        revoking.await.map_err(|_| Error::unavailable("the server is stopping"))?
    }

    pub fn info(&self, grant: &Grant) -> Info {
        let claims = grant.claims();
        let (prefix, run_id, branch_id) = match claims.subject.clone() {
            Subject::Workspace => (None, None, None),
            Subject::Prefix(prefix) => (Some(prefix), None, None),
            Subject::Run(run_id) => (None, Some(run_id), None),
            Subject::Branch(branch_id) => (None, None, Some(branch_id)),
        };
        Info {
            workspace: claims.workspace.as_str().into(),
            capability_id: claims.capability_id.clone(),
            access: claims.access,
            prefix,
            run_id,
            branch_id,
            actor: claims.actor.clone(),
            expires_at_ms: claims.expires_at_ms,
            now_ms: clock::now_ms(),
            limits: self.journal.limits.for_clients(),
        }
    }

    /// Takes up a key file that has changed. One that cannot be used leaves the keys as they were.
    fn refresh_keys(&self) {
        let (mut known, current) = (self.fingerprint.lock(), self.source.fingerprint());
        if std::mem::replace(&mut *known, current) == current {
            return;
        }
        match self.source.load() {
            Ok(keyrings) => {
                *self.keyrings.write() = keyrings;
                self.withdrawals.send_replace(());
                tracing::info!("the key file changed");
            }
            Err(cause) => tracing::error!("keeping the keys as they were: {cause:#}"),
        }
    }
}
