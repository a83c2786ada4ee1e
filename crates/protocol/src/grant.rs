//! What a verified capability allows. Every rule of access is here, and each refuses with the same `unauthorized`.

use alloc::{string::String, sync::Arc, vec::Vec};

use crate::{
    Error, MAX_SAFE_INTEGER, Result, RunId, Scope, WorkspaceId,
    capability::{self, Access, Claims, Entropy, KeyTag, Keyrings, Subject},
    requests::{MintBody, Minted},
};

/// Made by [`Keyrings::verify`], or by a program that embeds the server. Nothing that arrives as bytes is one.
#[derive(Clone)]
pub struct Grant {
    main: Arc<Verified>,
    /// A second capability, presented to read one branch beside the first one's runs.
    branch: Option<Arc<Verified>>,
}

pub(crate) struct Verified {
    pub claims: Claims,
    /// `None` for the owner.
    pub key: Option<KeyTag>,
}

/// The runs that a scope reaches under a grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    pub workspace: WorkspaceId,
    pub scope: Scope,
    /// The one run under `wakeline/` that a prefix reaches.
    pub branch_run: Option<RunId>,
}

impl Coverage {
    pub fn contains(&self, run_id: &RunId) -> bool {
        let is_hidden = matches!(self.scope, Scope::Prefix(_)) && run_id.is_reserved();
        self.scope.contains(run_id) && (!is_hidden || self.branch_run.as_ref() == Some(run_id))
    }
}

impl Grant {
    pub(crate) fn new(claims: Claims, key: Option<KeyTag>) -> Self {
        Self { main: Arc::new(Verified { claims, key }), branch: None }
    }

    /// Full access to a workspace, for ever. It has no key, and no capability can stand for it.
    pub fn owner(workspace: WorkspaceId) -> Self {
        let claims = Claims {
            kid: String::new(),
            workspace,
            subject: Subject::Workspace,
            capability_id: String::new(),
            access: Access::Write,
            issued_at_ms: 0,
            expires_at_ms: MAX_SAFE_INTEGER,
            actor: None,
            shared_by: None,
            ancestors: Vec::new(),
        };
        Self::new(claims, None)
    }

    /// Adds a branch capability of the same workspace.
    pub fn with_branch(&self, branch: &Self) -> Result<Self> {
        allow(branch.claims().subject.is_branch() && branch.workspace() == self.workspace())?;
        Ok(Self { main: self.main.clone(), branch: Some(branch.main.clone()) })
    }

    /// This grant with its first capability replaced by `renewal`'s.
    pub fn renewed(&self, renewal: &Self) -> Result<Self> {
        allow(renewal.workspace() == self.workspace())?;
        Ok(Self { main: renewal.main.clone(), branch: self.branch.clone() })
    }

    pub fn claims(&self) -> &Claims {
        &self.main.claims
    }

    /// The capabilities that were presented. The grant holds only while all of them do.
    pub fn presented(&self) -> impl Iterator<Item = &Claims> {
        self.verified().map(|verified| &verified.claims)
    }

    pub fn expires_at_ms(&self) -> u64 {
        self.presented().map(|claims| claims.expires_at_ms).fold(u64::MAX, u64::min)
    }

    pub fn workspace(&self) -> &WorkspaceId {
        &self.claims().workspace
    }

    pub fn check_run(&self, run_id: &RunId, access: Access) -> Result<()> {
        allow(self.presented().any(|claims| claims.access >= access && opens(&claims.subject, run_id)))
    }

    /// For a producer's writes, which reach only ordinary runs.
    pub fn check_produce(&self, run_id: &RunId) -> Result<()> {
        run_id.check_ordinary().map_err(|error| error.at("runId"))?;
        self.check_run(run_id, Access::Write)
    }

    /// For compacting, rewinding and deleting, which reach ordinary runs and branches.
    pub fn check_manage(&self, run_id: &RunId) -> Result<()> {
        allow(self.claims().subject == Subject::Workspace && self.claims().access == Access::Write)?;
        if run_id.branch_id().is_some() { Ok(()) } else { run_id.check_ordinary().map_err(|error| error.at("runId")) }
    }

    /// Checks that all of `scope` may be read. A scope is never narrowed silently, or `done` would be untrue.
    pub fn cover(&self, scope: Scope) -> Result<Coverage> {
        match &scope {
            Scope::RunId(run_id) => self.check_run(run_id, Access::Read)?,
            Scope::Prefix(prefix) => allow(self.prefix().is_some_and(|own| prefix.starts_with(own)))?,
        }
        let branch_run = match self.branch.as_ref().map(|branch| &branch.claims.subject) {
            Some(Subject::Branch(branch_id)) => Some(RunId::of_branch(branch_id)?),
            _ => None,
        };
        Ok(Coverage { workspace: self.workspace().clone(), scope, branch_run })
    }

    /// The runs to list: those under `prefix`, or without one all that this grant opens.
    pub fn cover_listing(&self, prefix: Option<String>) -> Result<Coverage> {
        let own = || self.prefix().unwrap_or_default().into();
        self.cover(Scope::Prefix(prefix.filter(|prefix| !prefix.is_empty()).unwrap_or_else(own)))
    }

    /// Mints a capability that is no wider than this one and does not outlive it.
    pub fn mint(&self, keyrings: &Keyrings, request: &MintBody, now_ms: u64, entropy: Entropy) -> Result<Minted> {
        let parent = self.claims();
        allow(parent.access == Access::Write)?;
        let subject = Subject::requested(request)?.unwrap_or_else(|| parent.subject.clone());
        allow(is_within(&subject, &parent.subject))?;
        // What a person shared must not be able to speak for someone else either.
        let person = parent.actor.as_ref().or(parent.shared_by.as_ref());
        allow(request.actor.is_none() || (parent.subject == Subject::Workspace && person.is_none()))?;

        let is_owner = self.main.key.is_none();
        let key = if is_owner || subject.is_branch() != parent.subject.is_branch() {
            &keyrings.for_subject(&subject).active
        } else {
            keyrings.key_of(parent).ok_or_else(Error::unauthorized)?
        };
        let ancestors: Vec<String> = parent.lineage().filter(|_| !is_owner).map(String::from).collect();
        key.sign(&Claims {
            kid: key.id().into(),
            workspace: parent.workspace.clone(),
            subject,
            capability_id: capability::new_id(entropy, &ancestors),
            access: request.access,
            issued_at_ms: now_ms,
            expires_at_ms: now_ms.saturating_add(request.ttl_ms).min(parent.expires_at_ms),
            actor: request.actor.clone(),
            shared_by: person.cloned(),
            ancestors,
        })
    }

    pub fn check_revoke(&self, capability_id: &str) -> Result<()> {
        let claims = self.claims();
        let reaches = claims.subject == Subject::Workspace || capability::descends_from(capability_id, claims);
        allow(claims.access == Access::Write && reaches)
    }

    pub(crate) fn verified(&self) -> impl Iterator<Item = &Verified> {
        [&*self.main].into_iter().chain(self.branch.as_deref())
    }

    /// The prefix under which this grant opens every ordinary run.
    fn prefix(&self) -> Option<&str> {
        match &self.claims().subject {
            Subject::Workspace => Some(""),
            Subject::Prefix(prefix) => Some(prefix),
            Subject::Run(_) | Subject::Branch(_) => None,
        }
    }
}

fn opens(subject: &Subject, run_id: &RunId) -> bool {
    match subject {
        Subject::Workspace => run_id.branch_id().is_none(),
        Subject::Prefix(prefix) => !run_id.is_reserved() && run_id.as_str().starts_with(prefix.as_str()),
        Subject::Run(only) => only == run_id,
        Subject::Branch(branch_id) => run_id.branch_id() == Some(branch_id),
    }
}

fn is_within(child: &Subject, parent: &Subject) -> bool {
    match (child, parent) {
        (_, Subject::Workspace) => true,
        (Subject::Prefix(child), Subject::Prefix(parent)) => child.starts_with(parent.as_str()),
        (Subject::Run(run_id), Subject::Prefix(_)) => opens(parent, run_id),
        _ => child == parent,
    }
}

fn allow(is_allowed: bool) -> Result<()> {
    if is_allowed { Ok(()) } else { Err(Error::unauthorized()) }
}
