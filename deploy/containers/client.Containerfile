# devctl and libdevclient, with no vendor code: a tool as it is, and a base for applications.
#   podman build -f client.Containerfile -t devclient FOLDER_OF_THE_TARBALLS
#   podman run -v KEYS:/keys:ro devclient -e node7 --key /keys/me --server-key /keys/node7.pub info
ARG BASE=docker.io/library/debian:12-slim
FROM ${BASE}
ARG ARCH=x86_64

USER root
ADD devclient-*-linux-${ARCH}.tar.gz /tmp/
RUN cp -a /tmp/devclient-*/bin /tmp/devclient-*/include /tmp/devclient-*/lib /usr/local/ && \
    cp -a /tmp/devclient-*/share/doc /usr/local/share/ && rm -r /tmp/devclient-* && \
    echo /usr/local/lib >/etc/ld.so.conf.d/devclient.conf && ldconfig

USER 65534:65534
ENTRYPOINT ["devctl"]
CMD ["--help"]
