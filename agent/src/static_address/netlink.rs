//! The few rtnetlink requests that a static address needs, so that an image needs no `ip` program.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use ipnet::IpNet;
use nix::Result;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType,
};

const HEADER_BYTES: usize = 16;
/// Ahead of the routes of DHCP clients, which start at 100, and a number that is ours alone.
const ROUTE_METRIC: u32 = 77;
const NEXT_HOP_IS_ON_LINK: u32 = 4;

#[derive(Clone, Copy)]
pub enum Change {
    Add,
    Remove,
}

pub struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> Result<Self> {
        socket::socket(
            AddressFamily::Netlink,
            SockType::Raw,
            SockFlag::SOCK_CLOEXEC,
            SockProtocol::NetlinkRoute,
        )
        .map(Self)
    }

    pub fn listening() -> Result<Self> {
        let addresses = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let groups =
            libc::RTMGRP_LINK | addresses | libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV6_ROUTE;
        let netlink = Self::open()?;
        socket::bind(
            netlink.0.as_raw_fd(),
            &NetlinkAddr::new(0, groups.cast_unsigned()),
        )?;
        Ok(netlink)
    }

    /// Returns `settle` after the next change, and forgets those in between.
    pub fn wait_for_change(&self, settle: Duration) -> Result<()> {
        let take = |flags| socket::recv(self.0.as_raw_fd(), &mut [0; 1], flags);
        match take(MsgFlags::empty()) {
            Ok(_) | Err(Errno::ENOBUFS | Errno::EINTR) => std::thread::sleep(settle),
            Err(error) => return Err(error),
        }
        while take(MsgFlags::MSG_DONTWAIT).is_ok() {}
        Ok(())
    }

    pub fn bring_up(&self, adapter: u32) -> Result<()> {
        let up = libc::IFF_UP.cast_unsigned();
        self.request(
            libc::RTM_SETLINK,
            0,
            [0, adapter, up, up].map(u32::to_ne_bytes).as_flattened(),
        )
    }

    /// False if it was there already.
    pub fn address(&self, change: Change, adapter: u32, net: IpNet) -> Result<bool> {
        let (family, octets) = encode(net.addr());
        // Without the wait for duplicates, an IPv6 address works at once.
        let flags = if net.addr().is_ipv6() {
            libc::IFA_F_NODAD as u8
        } else {
            0
        };
        let mut body = [
            [family, net.prefix_len(), flags, libc::RT_SCOPE_UNIVERSE],
            adapter.to_ne_bytes(),
        ]
        .concat();
        attribute(&mut body, libc::IFA_LOCAL, &octets);
        attribute(&mut body, libc::IFA_ADDRESS, &octets);
        if net.addr().is_ipv4() && net.prefix_len() < 31 {
            attribute(&mut body, libc::IFA_BROADCAST, &encode(net.broadcast()).1);
        }
        self.change(change, [libc::RTM_NEWADDR, libc::RTM_DELADDR], &body)
    }

    /// False if it was there already.
    pub fn default_route(
        &self,
        change: Change,
        adapter: u32,
        gateway: IpAddr,
        is_off_link: bool,
    ) -> Result<bool> {
        let (family, octets) = encode(gateway);
        let kind = [
            libc::RT_TABLE_MAIN,
            libc::RTPROT_STATIC,
            libc::RT_SCOPE_UNIVERSE,
            libc::RTN_UNICAST,
        ];
        let flags = if is_off_link { NEXT_HOP_IS_ON_LINK } else { 0 };
        let mut body = [[family, 0, 0, 0], kind, flags.to_ne_bytes()].concat();
        attribute(&mut body, libc::RTA_GATEWAY, &octets);
        attribute(&mut body, libc::RTA_OIF, &adapter.to_ne_bytes());
        attribute(&mut body, libc::RTA_PRIORITY, &ROUTE_METRIC.to_ne_bytes());
        self.change(change, [libc::RTM_NEWROUTE, libc::RTM_DELROUTE], &body)
    }

    fn change(&self, change: Change, [add, remove]: [u16; 2], body: &[u8]) -> Result<bool> {
        let answer = match change {
            Change::Add => self.request(add, libc::NLM_F_CREATE | libc::NLM_F_EXCL, body),
            Change::Remove => self.request(remove, 0, body),
        };
        answer.map(|()| true).or_else(|error| {
            if error == Errno::EEXIST {
                Ok(false)
            } else {
                Err(error)
            }
        })
    }

    fn request(&self, kind: u16, flags: i32, body: &[u8]) -> Result<()> {
        let length = (HEADER_BYTES + body.len()) as u32;
        let flags = (flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
        let message = [
            &length.to_ne_bytes()[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            body,
        ]
        .concat();
        socket::send(self.0.as_raw_fd(), &message, MsgFlags::empty())?;
        // The kernel has answered by the time that `send` returns: a header, and then the negated error.
        let mut answer = [0; HEADER_BYTES + 4];
        socket::recv(self.0.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            error => Err(Errno::from_raw(error.saturating_neg())),
        }
    }
}

fn encode(address: IpAddr) -> (u8, Vec<u8>) {
    match address {
        IpAddr::V4(v4) => (libc::AF_INET as u8, v4.octets().to_vec()),
        IpAddr::V6(v6) => (libc::AF_INET6 as u8, v6.octets().to_vec()),
    }
}

/// Every value here is a multiple of four bytes long, so none needs padding.
fn attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend(
        [(4 + value.len()) as u16, kind]
            .map(u16::to_ne_bytes)
            .as_flattened(),
    );
    body.extend(value);
}
