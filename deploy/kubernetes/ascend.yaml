# devd on each Ascend node. It needs Huawei's device plugin, and the Secret devd-keys.
# Set the image, the number of cards on a node, and the group that owns their device files.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: devd-ascend
  labels: &labels
    app.kubernetes.io/name: devd
    app.kubernetes.io/instance: devd-ascend
spec:
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels: *labels
    spec:
      nodeSelector:
        accelerator: huawei-Ascend910
      tolerations:
        - key: huawei.com/Ascend910
          operator: Exists
          effect: NoSchedule
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # devd drains for up to 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 7717
        runAsGroup: 7717
        fsGroup: 7717
        supplementalGroups: [1000] # HwHiAiUser
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: devd
          image: devd-ascend:0.1.0 # from containers/ascend.Containerfile
          args:
            - --listen=*:7717
            - --metrics=0.0.0.0:9717
            - --key=/etc/devd/node.key
            - --clients=/etc/devd/clients
            - --store-size=50GiB
            - --log-format=json
          ports:
            - name: devd
              containerPort: 7717
            - name: metrics
              containerPort: 9717
          resources:
            requests:
              cpu: "4"
              ephemeral-storage: 52Gi
            limits:
              memory: 32Gi
              huawei.com/Ascend910: 8 # as `kubectl describe node` names them
          startupProbe: # a vendor's runtime may take minutes to load
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe: # the front alone, as it replaces failed workers itself
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: keys, mountPath: /etc/devd, readOnly: true}
            - {name: state, mountPath: /var/lib/devd}
            - {name: tmp, mountPath: /tmp}
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            - {name: driver-info, mountPath: /etc/ascend_install.info, readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: devd-keys
            defaultMode: 288 # 0440
        - name: state # stored modules outlast a container, but not its pod
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: driver
          hostPath: {path: /usr/local/Ascend/driver, type: Directory}
        - name: driver-info
          hostPath: {path: /etc/ascend_install.info, type: File}
