//! Capabilities: claims and their HMAC-SHA-256 signature, in one URL-safe string.
//!
//! The text is `base64url(signed bytes) "." base64url(signature)`. The signed bytes are a label for the kind of subject,
//! a line feed, and each claim as `<length in bytes>:<UTF-8>`. So no two sets of claims share their bytes, and one kind
//! never verifies as another.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Error, Grant, MAX_SAFE_INTEGER, Result, RunId, WorkspaceId, check_id,
    grant::Verified,
    requests::{MintBody, Minted},
};

pub const MAX_ANCESTORS: usize = 8;
pub const DEFAULT_KEY_ID: &str = "default";
const MIN_SECRET_BYTES: usize = 32;
/// Above the longest that legal claims can make.
const MAX_TEXT_BYTES: usize = 6 * 1024;

/// Random bytes for a new capability's id.
pub type Entropy = [u8; 12];
const ID_STEM_CHARS: usize = 16;
const ID_TAG_BYTES: usize = 9;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claims {
    pub kid: String,
    pub workspace: WorkspaceId,
    pub subject: Subject,
    pub capability_id: String,
    pub access: Access,
    pub issued_at_ms: u64,
    pub expires_at_ms: u64,
    pub actor: Option<String>,
    pub shared_by: Option<String>,
    /// The ids of the capabilities that this one was minted from, oldest first.
    pub ancestors: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Workspace,
    Prefix(String),
    Run(RunId),
    Branch(String),
}

/// Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "typescript", derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
pub enum Access {
    Read,
    Steer,
    Write,
}

impl Access {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Steer => "steer",
            Self::Write => "write",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Read, Self::Steer, Self::Write].into_iter().find(|access| access.as_str() == text)
    }
}

impl Subject {
    /// The subject that a request names, if it names one.
    pub fn requested(request: &MintBody) -> Result<Option<Self>> {
        match (&request.prefix, &request.run_id, &request.branch_id) {
            (None, None, None) => Ok(None),
            (Some(prefix), None, None) => Ok(Some(Self::Prefix(prefix.clone()))),
            (None, Some(run_id), None) => Ok(Some(Self::Run(run_id.clone()))),
            (None, None, Some(branch_id)) => Ok(Some(Self::Branch(branch_id.clone()))),
            _ => Err(Error::invalid("give at most one of prefix, runId and branchId")),
        }
    }

    pub fn is_branch(&self) -> bool {
        matches!(self, Self::Branch(_))
    }

    fn label_and_id(&self) -> (&'static str, &str) {
        match self {
            Self::Workspace => ("wakeline.v1.workspace", ""),
            Self::Prefix(prefix) => ("wakeline.v1.prefix", prefix),
            Self::Run(run_id) => ("wakeline.v1.run", run_id.as_str()),
            Self::Branch(branch_id) => ("wakeline.v1.branch", branch_id),
        }
    }

    fn parse(label: &str, id: &str) -> Option<Self> {
        match label.strip_prefix("wakeline.v1.")? {
            "workspace" if id.is_empty() => Some(Self::Workspace),
            "prefix" => Some(Self::Prefix(id.into())),
            "run" => RunId::new(id).ok().map(Self::Run),
            "branch" => Some(Self::Branch(id.into())),
            _ => None,
        }
    }
}

impl Claims {
    /// Reads a capability without verifying it, for a holder who wants to know when it expires.
    pub fn peek(capability: &str) -> Option<Self> {
        Self::parse(&BASE64.decode(capability.split_once('.')?.0).ok()?)
    }

    /// This capability's id, and those that it was minted from.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        self.ancestors.iter().chain([&self.capability_id]).map(String::as_str)
    }

    fn check(&self) -> Result<()> {
        let id = |text: &str, field: &str| check_id(text).map_err(|error| error.at(field));
        id(&self.kid, "kid")?;
        id(self.workspace.as_str(), "workspace")?;
        self.lineage().try_for_each(|capability_id| id(capability_id, "capabilityId"))?;
        self.actor.iter().chain(&self.shared_by).try_for_each(|actor| id(actor, "actor"))?;
        match &self.subject {
            Subject::Workspace => {}
            Subject::Prefix(prefix) => {
                id(prefix, "prefix")?;
                RunId::new(prefix).and_then(|run_id| run_id.check_ordinary()).map_err(|error| error.at("prefix"))?;
            }
            Subject::Run(run_id) => run_id.check_ordinary().map_err(|error| error.at("runId"))?,
            Subject::Branch(_) if self.access == Access::Steer => {
                return Err(Error::invalid("a branch's access is read or write").at("access"));
            }
            Subject::Branch(branch_id) => id(branch_id, "branchId")?,
        }
        if self.expires_at_ms <= self.issued_at_ms || self.expires_at_ms > MAX_SAFE_INTEGER {
            return Err(Error::invalid("a lifetime is positive, and ends before 2^53 ms").at("ttlMs"));
        }
        if self.ancestors.len() > MAX_ANCESTORS {
            return Err(Error::invalid("a capability is minted through at most 8 others"));
        }
        Ok(())
    }

    fn signed_text(&self) -> String {
        let (label, subject) = self.subject.label_and_id();
        let (issued, expires) = (self.issued_at_ms.to_string(), self.expires_at_ms.to_string());
        let fixed = [
            &self.kid,
            self.workspace.as_str(),
            subject,
            &self.capability_id,
            self.access.as_str(),
            &issued,
            &expires,
            self.actor.as_deref().unwrap_or(""),
            self.shared_by.as_deref().unwrap_or(""),
        ];
        let claims = fixed.into_iter().chain(self.ancestors.iter().map(String::as_str));
        claims.fold(format!("{label}\n"), |text, claim| text + &format!("{}:{claim}", claim.len()))
    }

    fn parse(signed: &[u8]) -> Option<Self> {
        let (label, mut rest) = str::from_utf8(signed).ok()?.split_once('\n')?;
        let mut claims = core::iter::from_fn(|| {
            let (length, after) = rest.split_once(':')?;
            let (claim, after) = after.split_at_checked(length.parse().ok()?)?;
            rest = after;
            Some(claim)
        });
        let optional = |claim: &str| (!claim.is_empty()).then(|| claim.into());
        let parsed = Self {
            kid: claims.next()?.into(),
            workspace: WorkspaceId::new(claims.next()?).ok()?,
            subject: Subject::parse(label, claims.next()?)?,
            capability_id: claims.next()?.into(),
            access: Access::parse(claims.next()?)?,
            issued_at_ms: claims.next()?.parse().ok()?,
            expires_at_ms: claims.next()?.parse().ok()?,
            actor: optional(claims.next()?),
            shared_by: optional(claims.next()?),
            ancestors: claims.map(String::from).collect(),
        };
        rest.is_empty().then_some(parsed)
    }
}

pub(crate) type KeyTag = [u8; 32];

/// A secret, ready to sign. It has no way to print.
#[derive(Clone)]
pub struct Key {
    id: String,
    mac: Hmac<Sha256>,
    /// Tells this key from another that was given the same id.
    tag: KeyTag,
}

impl Key {
    pub fn new(id: &str, secret: &SecretString) -> Result<Self> {
        check_id(id).map_err(|error| error.at("keyId"))?;
        let secret = secret.expose_secret().as_bytes();
        match Hmac::<Sha256>::new_from_slice(secret) {
            Ok(mac) if secret.len() >= MIN_SECRET_BYTES => {
                Ok(Self { id: id.into(), tag: mac.clone().finalize().into_bytes().into(), mac })
            }
            _ => Err(Error::invalid("a secret is at least 32 bytes long").at("secret")),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// Mints a capability that has no parent.
    pub fn mint(&self, workspace: WorkspaceId, request: &MintBody, now_ms: u64, entropy: Entropy) -> Result<Minted> {
        self.sign(&Claims {
            kid: self.id.clone(),
            workspace,
            subject: Subject::requested(request)?.unwrap_or(Subject::Workspace),
            capability_id: new_id(entropy, &[]),
            access: request.access,
            issued_at_ms: now_ms,
            expires_at_ms: now_ms.saturating_add(request.ttl_ms),
            actor: request.actor.clone(),
            shared_by: None,
            ancestors: Vec::new(),
        })
    }

    pub fn sign(&self, claims: &Claims) -> Result<Minted> {
        claims.check()?;
        let signed = claims.signed_text();
        let signature = self.mac.clone().chain_update(&signed).finalize().into_bytes();
        Ok(Minted {
            capability: format!("{}.{}", BASE64.encode(signed), BASE64.encode(signature)),
            capability_id: claims.capability_id.clone(),
            expires_at_ms: claims.expires_at_ms,
        })
    }
}

/// One key that signs, and retired ones that still verify.
#[derive(Clone)]
pub struct Keyring {
    pub active: Key,
    pub retired: Vec<Key>,
}

#[derive(Clone)]
pub struct Keyrings {
    pub workspace: Keyring,
    pub branch: Keyring,
}

impl Keyrings {
    pub fn for_subject(&self, subject: &Subject) -> &Keyring {
        if subject.is_branch() { &self.branch } else { &self.workspace }
    }

    /// The key that these claims name, if it is still held.
    pub(crate) fn key_of(&self, claims: &Claims) -> Option<&Key> {
        let keyring = self.for_subject(&claims.subject);
        [&keyring.active].into_iter().chain(&keyring.retired).find(|key| key.id == claims.kid)
    }

    /// Checks a capability's form, signature and expiry. Revocation is for the caller to check.
    pub fn verify(&self, capability: &str, now_ms: u64) -> Option<Grant> {
        let (signed, signature) = capability.split_once('.').filter(|_| capability.len() <= MAX_TEXT_BYTES)?;
        let (signed, signature) = (BASE64.decode(signed).ok()?, BASE64.decode(signature).ok()?);
        let claims = Claims::parse(&signed)?;
        let key = self.key_of(&claims)?;
        key.mac.clone().chain_update(&signed).verify_slice(&signature).ok()?;
        (claims.check().is_ok() && now_ms < claims.expires_at_ms).then(|| Grant::new(claims, Some(key.tag)))
    }

    /// Whether every key that signed for this grant is still held.
    pub fn still_hold(&self, grant: &Grant) -> bool {
        grant
            .verified()
            .all(|Verified { claims, key }| key.is_none() || self.key_of(claims).map(|held| &held.tag) == key.as_ref())
    }
}

/// A random stem, then a tag for each ancestor. So an id shows who may revoke it, and minting stores nothing.
pub(crate) fn new_id(entropy: Entropy, ancestors: &[String]) -> String {
    let stem = BASE64.encode(entropy);
    ancestors.iter().fold(stem.clone(), |id, ancestor| id + &id_tag(&stem, ancestor))
}

/// Whether `id` is that of a capability minted, directly or not, from `ancestor`.
pub(crate) fn descends_from(id: &str, ancestor: &Claims) -> bool {
    id.split_at_checked(ID_STEM_CHARS).is_some_and(|(stem, tags)| {
        let tag = id_tag(stem, &ancestor.capability_id);
        tags.get(ancestor.ancestors.len() * tag.len()..).is_some_and(|rest| rest.starts_with(&tag))
    })
}

fn id_tag(stem: &str, ancestor_id: &str) -> String {
    BASE64.encode(&Sha256::new().chain_update(stem).chain_update(ancestor_id).finalize()[..ID_TAG_BYTES])
}
