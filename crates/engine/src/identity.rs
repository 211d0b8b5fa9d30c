//! Turns credentials into a caller.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, StatusCode};
use weir_config::{ANONYMOUS, Auth, Config, Credentials, KeyHash, Name, Unknown};
use weir_limits::Timestamp;
use weir_store::Account;

use crate::caller::{Caller, Consumer, Plan, Rejection, Tier, Vouched};
use crate::engine::Services;
use crate::jwt::Verifier;
use crate::lookup::KeyLookup;
use crate::policy::{PLAN_SCOPE, PolicyCompiler};
use crate::{Outcome, Problem, SetupError, Who};

/// The tiers and consumers of one configuration, and the ways to recognise them.
pub(crate) struct Directory {
    credentials: Option<Credentials>,
    tiers: HashMap<Name, Arc<Plan>>,
    /// The `anonymous` tier, or one without limits if the file has none.
    anonymous: Arc<Plan>,
    /// Stands for the tier of a request that failed before it had one.
    nobody: Arc<Plan>,
    members: Vec<Member>,
    by_name: HashMap<Name, usize>,
    by_key: HashMap<KeyHash, (Member, Option<Timestamp>)>,
    by_jwt_subject: HashMap<String, usize>,
    verifier: Option<Arc<Verifier>>,
    lookup: Option<Arc<KeyLookup>>,
}

#[derive(Clone)]
struct Member {
    consumer: Arc<Consumer>,
    plan: Arc<Plan>,
}

impl Directory {
    /// The configured tiers, and room for `anonymous` and for no tier at all.
    pub fn tier_count(config: &Config) -> usize {
        config.tiers.len() + 2
    }

    /// Takes over `previous`'s signing keys and cached answers where their settings are unchanged.
    pub fn new(
        config: &Config,
        policies: &mut PolicyCompiler<'_>,
        services: &Services,
        previous: Option<&Self>,
    ) -> Result<Self, SetupError> {
        let mut plan = |name: &str, index, weight, limits| {
            let tier = Arc::new(Tier::new(name.into(), index, weight));
            Arc::new(Plan { tier, policies: policies.all(PLAN_SCOPE, limits) })
        };
        let tiers = config.tiers.iter().enumerate();
        let tiers: HashMap<_, _> = tiers
            .map(|(index, (name, tier))| {
                (name.clone(), plan(name, index, tier.weight, &tier.limits))
            })
            .collect();
        let credentials = match &config.auth {
            Auth::On(credentials) => Some(Credentials::clone(credentials)),
            Auth::Absent | Auth::Off => None,
        };
        let (verifier, lookup) =
            previous.map_or((None, None), |old| (old.verifier.as_ref(), old.lookup.as_ref()));
        let jwt = credentials.as_ref().and_then(|credentials| credentials.jwt.as_ref());
        let mut directory = Self {
            anonymous: tiers
                .get(ANONYMOUS)
                .cloned()
                .unwrap_or_else(|| plan(ANONYMOUS, tiers.len(), 1, &[])),
            nobody: plan("", tiers.len() + 1, 1, &[]),
            tiers,
            members: Vec::with_capacity(config.consumers.len()),
            by_name: HashMap::default(),
            by_key: HashMap::default(),
            by_jwt_subject: HashMap::default(),
            verifier: jwt.map(|jwt| Verifier::new(jwt, services, verifier)).transpose()?,
            lookup: credentials.as_ref().and_then(|credentials| {
                Some(KeyLookup::new(
                    credentials.lookup.as_ref()?,
                    &credentials.key_header,
                    services,
                    lookup,
                ))
            }),
            credentials,
        };
        for consumer in &config.consumers {
            directory.enrol(consumer, policies);
        }
        Ok(directory)
    }

    fn enrol(&mut self, consumer: &weir_config::Consumer, policies: &mut PolicyCompiler<'_>) {
        let mut plan = self.tiers[&consumer.tier].clone();
        if !consumer.limits.is_empty() {
            let mut merged = plan.policies.clone();
            for own in policies.all(PLAN_SCOPE, &consumer.limits) {
                match merged.iter_mut().find(|inherited| inherited.name() == own.name()) {
                    Some(inherited) => *inherited = own,
                    None => merged.push(own),
                }
            }
            plan = Arc::new(Plan { tier: plan.tier.clone(), policies: merged });
        }
        let index = self.members.len();
        let account = Account::configured(consumer.name.clone(), consumer.calendar.clone());
        let member = Member { consumer: Arc::new(Consumer::new(account)), plan };
        self.by_name.insert(consumer.name.clone(), index);
        self.by_key
            .extend(consumer.keys.iter().map(|key| (key.hash, (member.clone(), key.expires))));
        self.members.push(member);
        self.by_jwt_subject
            .extend(consumer.jwt_subjects.iter().map(|subject| (subject.clone(), index)));
    }

    /// Begins to fetch the signing keys. After a reload that changes their URL, the first token does.
    pub fn start(&self) {
        if let Some(verifier) = &self.verifier {
            verifier.start();
        }
    }

    pub fn anonymous(&self) -> Caller {
        Caller::anonymous(self.anonymous.clone())
    }

    pub fn nobody(&self) -> Caller {
        Caller::anonymous(self.nobody.clone())
    }

    /// Every configured consumer, in the file's order.
    pub fn members(&self) -> impl Iterator<Item = (&Arc<Account>, &Plan)> {
        self.members.iter().map(|member| (&member.consumer.account, &*member.plan))
    }

    pub fn tier_plans(&self) -> impl Iterator<Item = &Plan> {
        self.tiers.values().map(|plan| &**plan)
    }

    /// Whether tokens or look-ups can name consumers that the file does not list.
    pub fn has_external_consumers(&self) -> bool {
        self.verifier.is_some() || self.lookup.is_some()
    }

    /// The header to remove before forwarding, if `auth.strip` is set.
    pub fn header_to_strip<'a>(&self, caller: &'a Caller) -> Option<&'a HeaderName> {
        caller
            .credentials
            .as_ref()
            .filter(|_| self.credentials.as_ref().is_some_and(|credentials| credentials.strip))
    }

    pub fn named(&self, who: Who<'_>) -> Result<Caller, Rejection> {
        match who {
            Who::Anonymous if self.credentials.is_none() || self.tiers.contains_key(ANONYMOUS) => {
                Ok(self.anonymous())
            }
            Who::Anonymous => Err(Rejection::Missing),
            Who::Consumer { name, tier } => {
                match (self.by_name.get(name), tier.and_then(|tier| self.tiers.get(tier))) {
                    (Some(index), _) => Ok(self.members[*index].caller()),
                    (None, Some(plan)) => Ok(Caller::known(
                        Arc::new(Consumer::new(Account::external(name.into()))),
                        plan.clone(),
                    )),
                    (None, None) => Err(Rejection::Unknown),
                }
            }
        }
    }

    pub async fn identify(
        &self,
        headers: &HeaderMap,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<Caller, Rejection> {
        let Some(credentials) = &self.credentials else {
            return Ok(self.anonymous());
        };
        match self.authenticate(credentials, headers, address, now).await {
            Err(Rejection::Missing) => self.named(Who::Anonymous),
            Err(Rejection::Unknown) if credentials.unknown == Unknown::Anonymous => {
                Ok(self.anonymous())
            }
            identified => identified,
        }
    }

    async fn authenticate(
        &self,
        credentials: &Credentials,
        headers: &HeaderMap,
        address: IpAddr,
        now: Timestamp,
    ) -> Result<Caller, Rejection> {
        let key_header = &credentials.key_header;
        let key = presented(headers, key_header)?.map(|key| (key, KeyHash::of(key)));
        let by_key = |caller, hash| Caller {
            key: Some(hash),
            credentials: Some(key_header.clone()),
            ..caller
        };
        if let Some((_, hash)) = key
            && let Some((member, expires)) = self.by_key.get(&hash)
        {
            let is_live = expires.is_none_or(|expires| now < expires);
            return if is_live {
                Ok(by_key(member.caller(), hash))
            } else {
                Err(Rejection::Expired)
            };
        }

        // Where keys and tokens share a header, a token is what has a JWT's three parts.
        let may_be_token = |(key, _): (&[u8], _)| {
            key_header == AUTHORIZATION && key.split(|byte| *byte == b'.').count() == 3
        };
        if let (Some(verifier), Some(jwt)) = (&self.verifier, &credentials.jwt)
            && key.is_none_or(may_be_token)
            && let Some(token) = presented(headers, &AUTHORIZATION)?
        {
            let vouched = Box::pin(verifier.verify(token, now)).await?;
            let member = self.by_jwt_subject.get(&*vouched.consumer.account.name);
            let caller = self.vouched_for(vouched, member, jwt.default_tier.as_ref())?;
            return Ok(Caller { credentials: Some(AUTHORIZATION), ..caller });
        }

        let (key, hash) = key.ok_or(Rejection::Missing)?;
        let (Some(lookup), Some(settings)) = (&self.lookup, &credentials.lookup) else {
            return Err(Rejection::Unknown);
        };
        let vouched = Box::pin(lookup.owner(key, hash, address, now)).await?;
        let member = self.by_name.get(&vouched.consumer.account.name);
        Ok(by_key(self.vouched_for(vouched, member, settings.default_tier.as_ref())?, hash))
    }

    fn vouched_for(
        &self,
        vouched: Arc<Vouched>,
        member: Option<&usize>,
        default_tier: Option<&Name>,
    ) -> Result<Caller, Rejection> {
        let caller = match member {
            Some(index) => self.members[*index].caller(),
            None => {
                let choices =
                    [vouched.tier.as_deref(), default_tier.map(|name| &**name), Some(ANONYMOUS)];
                let plan = choices
                    .into_iter()
                    .find_map(|tier| self.tiers.get(tier?))
                    .ok_or(Rejection::NoTier)?;
                Caller::known(vouched.consumer.clone(), plan.clone())
            }
        };
        Ok(Caller { vouched: Some(vouched), ..caller })
    }
}

impl Member {
    fn caller(&self) -> Caller {
        Caller::known(self.consumer.clone(), self.plan.clone())
    }
}

/// The key or token in a header. Of `Authorization`'s schemes only `Bearer` is Weir's to judge.
fn presented<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<&'a [u8]>, Rejection> {
    let mut values = headers.get_all(name).into_iter();
    let Some(value) = values.next() else {
        return Ok(None);
    };
    if values.any(|other| other != value) {
        return Err(Rejection::Repeated);
    }
    let text = match value.as_bytes().trim_ascii() {
        text if name != AUTHORIZATION => text,
        text => match text.split_at_checked(6) {
            Some((scheme, token @ [b' ' | b'\t', ..]))
                if scheme.eq_ignore_ascii_case(b"bearer") =>
            {
                token.trim_ascii()
            }
            _ => &[],
        },
    };
    Ok(Some(text).filter(|text| !text.is_empty()))
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        let refuse =
            |status, code, detail| Self::new(status, Outcome::Unauthenticated, code, detail);
        let unauthorized = |code, detail| refuse(StatusCode::UNAUTHORIZED, code, detail);
        match rejection {
            Rejection::Missing => {
                unauthorized("missing_credentials", "This API needs credentials.")
            }
            Rejection::Unknown => {
                unauthorized("invalid_credentials", "The credentials are not valid.")
            }
            Rejection::Expired => {
                unauthorized("expired_credentials", "The credentials have expired.")
            }
            Rejection::Repeated => {
                unauthorized("repeated_credentials", "The request has more than one key or token.")
            }
            Rejection::NoTier => refuse(
                StatusCode::FORBIDDEN,
                "no_tier",
                "The credentials name no tier of this API.",
            ),
            Rejection::Unverifiable => {
                Self::unavailable("auth_unavailable", "The credentials cannot be checked just now.")
            }
        }
    }
}
