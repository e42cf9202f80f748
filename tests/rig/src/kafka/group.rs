//! What librdkafka's admin client cannot do to a consumer group.

use std::net::TcpStream;

use bytes::BytesMut;
use kafka_protocol::messages::{
    ApiKey, GroupId, LeaveGroupRequest, LeaveGroupResponse, RequestHeader, ResponseHeader,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use super::Kafka;
use super::wire::{read_frame, write_frame};
use crate::wait::patience;

/// The last version that names one member and no more.
const LEAVE_VERSION: i16 = 2;

impl Kafka {
    /// Removes every member of a group, as the end of its session would. None is told.
    pub fn evict_members(&self, group: &str) {
        let list = self
            .admin()
            .inner()
            .fetch_group_list(Some(group), patience());
        let list = list.expect("a list of groups");
        for member in list.groups().iter().flat_map(|group| group.members()) {
            self.leave(group, member.id()).expect("an eviction");
        }
    }

    fn leave(&self, group: &str, member: &str) -> anyhow::Result<()> {
        let (api, mut frame) = (ApiKey::LeaveGroup, BytesMut::new());
        RequestHeader::default()
            .with_request_api_key(api as i16)
            .with_request_api_version(LEAVE_VERSION)
            .encode(&mut frame, api.request_header_version(LEAVE_VERSION))?;
        LeaveGroupRequest::default()
            .with_group_id(GroupId(group.to_owned().into()))
            .with_member_id(member.to_owned().into())
            .encode(&mut frame, LEAVE_VERSION)?;
        let broker = TcpStream::connect(self.broker)?;
        broker.set_read_timeout(Some(patience()))?;
        write_frame(&broker, &frame)?;
        let mut reply = read_frame(&broker)?;
        ResponseHeader::decode(&mut reply, api.response_header_version(LEAVE_VERSION))?;
        let code = LeaveGroupResponse::decode(&mut reply, LEAVE_VERSION)?.error_code;
        anyhow::ensure!(code == 0, "error {code}");
        Ok(())
    }
}
