//! Getting an admitted request to a server, and trying again where that is safe.

use std::borrow::Cow;
use std::future::poll_fn;
use std::sync::Arc;

use http::{Request, Uri, header, request};
use weir_config::Protocol;
use weir_engine::Failure;

use super::relay::{Interruption, Relay};
use super::{Call, Ending, Stop, unless_gone};
use crate::caller::malformed;
use crate::lifecycle::Shield;
use crate::message::Fault;
use crate::upstream::{Address, Group, Link, Reuse};
use crate::{cohort, headers};

/// The most times that one request is sent.
const MAX_SENDS: usize = 3;
/// The most addresses that one request tries.
const MAX_ADDRESSES: usize = 5;

/// What a request has learnt about the upstream's servers.
struct Search {
    http2: bool,
    reuse: Reuse,
    failed: Vec<Arc<Address>>,
}

impl Call<'_> {
    pub(super) async fn forward(&mut self, shield: &Shield) -> Result<Ending, Stop> {
        self.wait_turn().await?;
        let group = self.proxy.group(self.exchange.upstream()).ok_or(Failure::Unreachable)?;
        let safe_to_repeat = self.head.parts.method.is_idempotent();
        let mut search = Search {
            http2: match group.settings.protocol {
                Protocol::Auto => self.head.grpc,
                Protocol::Http1 => false,
                Protocol::Http2 => true,
            } && !self.head.websocket,
            reuse: match (safe_to_repeat, self.head.length) {
                (true, Some(0)) => Reuse::Hopefully,
                _ => Reuse::Checked,
            },
            failed: Vec::new(),
        };
        let mut sends = 0;
        loop {
            let (address, link) = self.find_link(&group, &mut search).await?;
            let reused = link.is_reused();
            let head = self.upstream_head(&group, &address)?;
            shield.set(self.exchange.outlives_client());
            self.exchange.sending();
            sends += 1;

            let mut relay = Relay::new(self, link, &address, head);
            // A connection that was checked must not wait, or it might close after all.
            if search.reuse == Reuse::Hopefully {
                cohort::line_up().await;
            }
            let fault = match poll_fn(|cx| relay.poll(cx)).await {
                Ok(ending) => {
                    relay.end();
                    self.exchange.finish().await;
                    return Ok(ending);
                }
                Err(Interruption::Stop(stop)) => return Err(stop),
                Err(Interruption::NoAnswer(fault)) => fault,
            };
            drop(relay);

            match fault {
                Fault::Unprocessed => {}
                // A server may close an idle connection at any moment, so this says nothing of it.
                Fault::Closed if reused => search.reuse = Reuse::Never,
                _ => {
                    address.failed(&fault);
                    search.failed.push(address);
                }
            }
            let may_repeat =
                fault == Fault::Unprocessed || fault == Fault::Closed && safe_to_repeat;
            let worth_it = sends < MAX_SENDS && group.choose(&search.failed).is_some();
            if !(may_repeat && worth_it && self.upload.rewind()) {
                return Err(Failure::Unreachable.into());
            }
            self.proxy.metrics.retries.with_label_values(&[&*group.settings.name]).inc();
            if fault != Fault::Unprocessed {
                self.wait_turn().await?;
            }
        }
    }

    /// Nothing has been sent yet, so any request may go on to the next address.
    async fn find_link(
        &mut self,
        group: &Group,
        search: &mut Search,
    ) -> Result<(Arc<Address>, Box<dyn Link>), Stop> {
        while search.failed.len() < MAX_ADDRESSES {
            let mut chosen = group.choose(&search.failed);
            if chosen.is_none() {
                Box::pin(group.first_lookup()).await;
                chosen = group.choose(&search.failed);
            }
            let Some(address) = chosen else { break };
            if let Some(link) = address.pooled(search.http2, search.reuse) {
                return Ok((address, link));
            }
            let connected =
                unless_gone(self.caller, Box::pin(address.connect(search.http2)).as_mut()).await?;
            match connected {
                Ok(link) => return Ok((address, link)),
                Err(_) => search.failed.push(address),
            }
        }
        Err(Failure::Unreachable.into())
    }

    fn upstream_head(&self, group: &Group, address: &Address) -> Result<request::Parts, Stop> {
        let (mut head, ()) = Request::new(()).into_parts();
        head.method = self.head.parts.method.clone();
        head.uri = match self.exchange.upstream_target(&self.request) {
            Cow::Borrowed(same) if same.len() == self.request.target.len() => {
                self.head.parts.uri.clone()
            }
            stripped => Uri::builder()
                .path_and_query(&*stripped)
                .build()
                .map_err(|_| malformed("The request's target is not a path."))?,
        };
        head.headers = headers::end_to_end(&self.head.parts.headers);
        self.exchange.edit_request(&self.request, &mut head.headers);
        match group.host_for(address) {
            Some(host) => _ = head.headers.insert(header::HOST, host.clone()),
            None => {
                head.headers
                    .entry(header::HOST)
                    .or_insert_with(|| address.server.authority.clone());
            }
        }
        if self.head.expects_continue && !self.upload.awaits_continue {
            head.headers.remove(header::EXPECT);
        }
        if self.head.websocket {
            headers::add_websocket_upgrade(&mut head.headers);
        }
        Ok(head)
    }
}
