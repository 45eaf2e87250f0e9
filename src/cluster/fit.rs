//! Whether the settings fit what a data folder holds.

use super::ClusterSettings;
use super::image::Image;
use super::notes::Identity;
use crate::wire::peer::FORMAT_LEVEL;

/// Whether the folder was only ever an empty lone node, and the settings now make it another. A
/// package starts its service before anybody has written the settings.
pub fn is_superseded(settings: &ClusterSettings, image: &Image) -> bool {
    let Some((&node, founder)) = image.members.first_key_value() else { return false };
    let never_had_peers =
        image.members.len() == 1 && image.retired.is_empty() && founder.endpoints.peer.port == 0;
    let is_another = !settings.may_found && (!settings.seeds.is_empty() || settings.size.is_some())
        || settings.node_id.is_some_and(|id| id != node)
        || settings.is_witness;
    never_had_peers && image.topics().next().is_none() && is_another
}

/// Fails with the cause and the way out.
pub fn check(
    settings: &ClusterSettings,
    identity: Option<&Identity>,
    image: Option<&Image>,
) -> Result<(), String> {
    let stored_id = identity.and_then(|identity| identity.node);
    if let Some((stored, given)) =
        stored_id.zip(settings.node_id).filter(|(stored, given)| stored != given)
    {
        return Err(format!(
            "the data folder belongs to node {stored}, but node.id is {given}; set node.id to {stored}, or use a blank folder if this one is a copy or is to join another cluster"
        ));
    }
    if let Some(level) =
        image.map(|image| image.mark.format_level).filter(|&level| level > FORMAT_LEVEL)
    {
        return Err(format!(
            "the data folder has the newer format level {level}, and this build reads up to {FORMAT_LEVEL}; upgrade pipit"
        ));
    }
    let member = image.zip(stored_id).and_then(|(image, node)| image.members.get(&node));
    if let Some(was) =
        member.map(|member| member.is_witness).filter(|&was| was != settings.is_witness)
    {
        return Err(format!(
            "the data folder was made with node.witness = {was}; keep that, or remove the node from its cluster and join with a blank folder"
        ));
    }
    let has_peers = image.map_or(identity.is_some(), |image| image.members.len() > 1);
    if has_peers && settings.key.is_none() {
        return Err("the data folder belongs to a cluster of several nodes, but cluster.secret is not set; set it, or use another folder".to_owned());
    }
    let may_meet_others = settings.discovers || settings.size == Some(1);
    let knows_nobody = settings.seeds.is_empty()
        && !may_meet_others
        && identity.is_none_or(|identity| identity.predecessor.is_none());
    if image.is_none() && knows_nobody && (identity.is_some() || !settings.may_found) {
        return Err("this node has a cluster secret but is no member of a cluster; set cluster.join (--join) to join one, or start the first node on a blank folder with --found, or once without the secret".to_owned());
    }
    Ok(())
}
