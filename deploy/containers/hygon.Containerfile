# devd for a Hygon node. BASE is an image with DTK in /opt/dtk, of a version that fits the driver.
#   podman build -f hygon.Containerfile --build-arg BASE=IMAGE -t devd-hygon FOLDER_OF_THE_TARBALLS
#   podman run --device /dev/kfd --device /dev/mkfd --device /dev/dri --group-add VIDEO_GID \
#       --stop-timeout 40 -v /opt/hyhal:/opt/hyhal:ro \
#       -v KEYS:/etc/devd:ro -v devd-state:/var/lib/devd -p 7717:7717 -p 9717:9717 devd-hygon
ARG BASE
FROM ${BASE}
ARG ARCH=x86_64
ARG GPU_TARGETS=gfx906,gfx926,gfx928,gfx936,gfx938

USER root
ADD devd-*-linux-${ARCH}.tar.gz devclient-*-linux-${ARCH}.tar.gz /opt/devd/
RUN ln -s /opt/devd/*/bin/* /usr/local/bin/ && install -d -m 700 -o 7717 -g 7717 /var/lib/devd
# Only DTK's own compiler knows most of Hygon's cards.
RUN bash -c '. /opt/dtk/env.sh && devd-build-kernels --arch "$GPU_TARGETS" --out /opt/devd/kernels'

USER 7717:7717
ENV HOME=/var/lib/devd DEVD_STATE_DIR=/var/lib/devd DEVD_KERNEL_DIR=/opt/devd/kernels
VOLUME /var/lib/devd
EXPOSE 7717 9717
ENTRYPOINT ["devd-start", "--device", "hip"]
CMD ["--listen", "*:7717", "--metrics", "0.0.0.0:9717", \
     "--key", "/etc/devd/node.key", "--clients", "/etc/devd/clients"]
