//! What the path of a log says about the Kubernetes container that writes it.

use std::path::Path;

use crate::event::HeaderBuf;

/// Sets the headers that name the container, if the path is one that the kubelet makes.
pub(super) fn set_headers(log: &Path, headers: &mut HeaderBuf) {
    let keys = ["k8s.namespace.name", "k8s.pod.name", "k8s.container.name"];
    let names = in_pods(log).or_else(|| in_containers(log));
    keys.into_iter().zip(names.into_iter().flatten()).for_each(|(key, name)| headers.set(key, name));
}

/// `/var/log/pods/NAMESPACE_POD_UID/CONTAINER/RESTARTS.log`. None of these names can have an underscore.
fn in_pods(log: &Path) -> Option<[&str; 3]> {
    let mut names = log.iter().rev().map(|name| name.to_str());
    let (file, container, pod) = (names.next()??, names.next()??, names.next()??);
    file.split_once(".log")?.0.parse::<u32>().ok()?;
    let [namespace, pod, _] = three_parts(pod)?;
    Some([namespace, pod, container])
}

/// `/var/log/containers/POD_NAMESPACE_CONTAINER-ID.log`.
fn in_containers(log: &Path) -> Option<[&str; 3]> {
    let (names, id) = log.file_name()?.to_str()?.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = three_parts(names)?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some([namespace, pod, container])
}

fn three_parts(text: &str) -> Option<[&str; 3]> {
    Vec::from_iter(text.split('_')).try_into().ok()
}
