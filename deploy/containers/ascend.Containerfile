# devd for an Ascend node. BASE is an image with CANN's toolkit and the SoC's operator package.
#   podman build -f ascend.Containerfile --build-arg BASE=IMAGE -t devd-ascend FOLDER_OF_THE_TARBALLS
#   podman run --device /dev/davinci0 --device /dev/davinci_manager --device /dev/devmm_svm \
#       --device /dev/hisi_hdc --group-add HWHIAIUSER_GID --stop-timeout 40 \
#       -v /usr/local/Ascend/driver:/usr/local/Ascend/driver:ro \
#       -v /etc/ascend_install.info:/etc/ascend_install.info:ro \
#       -v KEYS:/etc/devd:ro -v devd-state:/var/lib/devd -p 7717:7717 -p 9717:9717 devd-ascend
ARG BASE
FROM ${BASE}
ARG ARCH=aarch64

USER root
ADD devd-*-linux-${ARCH}.tar.gz devclient-*-linux-${ARCH}.tar.gz /opt/devd/
RUN ln -s /opt/devd/*/bin/* /usr/local/bin/ && install -d -m 700 -o 7717 -g 7717 /var/lib/devd

USER 7717:7717
# CANN writes its logs under $HOME.
ENV HOME=/var/lib/devd DEVD_STATE_DIR=/var/lib/devd
VOLUME /var/lib/devd
EXPOSE 7717 9717
ENTRYPOINT ["devd-start", "--device", "ascend"]
CMD ["--listen", "*:7717", "--metrics", "0.0.0.0:9717", \
     "--key", "/etc/devd/node.key", "--clients", "/etc/devd/clients"]
